//! Everything that can be asked of a cluster.
//!
//! An operation's struct is the SDK's request, the command line's arguments and the log's command. To add one, write
//! its struct, add it to the list below, and give it its rights and its rule in `quorun-machine`.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

mod clients;
mod cluster;
mod definitions;
mod destinations;
mod jobs;
mod nodes;
mod queues;
mod runs;
mod steps;
mod sweeps;
mod tids;
mod timeline;
mod units;
mod users;

pub use clients::*;
pub use cluster::*;
pub use definitions::*;
pub use destinations::*;
pub use jobs::*;
pub use nodes::*;
pub use queues::*;
pub use runs::*;
pub use steps::*;
pub use sweeps::*;
pub use tids::*;
pub use timeline::*;
pub use units::*;
pub use users::*;

use crate::{Definition, ListPeriodic, PeriodicInfo, ShowPeriodic};

/// The list of operations, handed to the macro `$then`.
///
/// Changes go through the log. Queries read the state, linearizably. Probes ask one node what it sees.
#[macro_export]
macro_rules! operations {
    ($then:ident) => {
        $then! {
            Change {
                "backup.create" BeginBackup -> (),
                "claim.renew" RenewClaim -> (),
                "client.create" CreateClient -> (),
                "client.delete" DeleteClient -> (),
                "client.quota" SetQuota -> (),
                "cluster.resume" ResumeCluster -> (),
                "definition.apply" Apply -> Applied,
                "event.raise" RaiseEvent -> Raised,
                "job.delete" DeleteJobs -> Page<$crate::Name, $crate::Name>,
                "job.release" ReleaseJobs -> Page<$crate::Name, $crate::Name>,
                "job.start" StartJob -> Submitted,
                "job.submit" SubmitJob -> Submitted,
                "job.suspend" SuspendJobs -> (),
                "job.withdraw" WithdrawJobs -> Page<$crate::Name, $crate::Name>,
                "mode.switch" SwitchMode -> ModeInfo,
                "node.add" AddNode -> (),
                "node.drain" DrainNode -> (),
                "node.promote" PromoteNode -> (),
                "node.remove" RemoveNode -> (),
                "node.replace" ReplaceNode -> (),
                "queue.activate" ActivateQueues -> Swept,
                "queue.delete" DeleteQueues -> Swept,
                "queue.park" ParkFailed -> Swept,
                "queue.pull" PullUnits -> Pulled,
                "queue.pull-end" EndPull -> (),
                "queue.restart" RestartQueues -> Swept,
                "queue.restore" RestoreParked -> Swept,
                "queue.retry" RetryQueues -> Swept,
                "queue.stop" StopQueues -> Swept,
                "run.accept" AcceptRun -> RunInfo,
                "run.archive" ArchiveRun -> RunInfo,
                "run.cancel" CancelRun -> RunInfo,
                "run.capture" CaptureRun -> RunInfo,
                "run.delete" DeleteRuns -> (),
                "run.print" PrintSpool -> Submitted,
                "run.restart" RestartRun -> Restarted,
                "run.resume" ResumeRun -> RunInfo,
                "scheduler.switch" SwitchScheduler -> SchedulerInfo,
                "session.close" CloseSession -> (),
                "session.open" OpenSession -> (),
                "step.start-tasks" StartTasks -> u64,
                "step.write" WriteStep -> (),
                "tid.confirm" ConfirmTids -> (),
                "tid.end" EndHold -> (),
                "tid.receive" ReceiveConfirms -> (),
                "token.create" CreateToken -> TokenInfo,
                "token.revoke" RevokeToken -> TokenInfo,
                "unit.abort" AbortPrepared -> Decided,
                "unit.commit" CommitPrepared -> Decided,
                "unit.delete" DeleteUnit -> (),
                "unit.edit" BeginEdit -> $crate::Fence,
                "unit.edit-end" EndEdit -> (),
                "unit.hold" HoldUnit -> (),
                "unit.park" ParkUnit -> (),
                "unit.prepare" PrepareUnits -> Vec<Sent>,
                "unit.receive" ReceiveUnits -> SendReply,
                "unit.restore" RestoreUnit -> (),
                "unit.retry" RetryUnit -> (),
                "unit.send" SendUnits -> SendReply,
                "user.delete" DeleteUser -> (),
                "user.grant" GrantRight -> UserInfo,
                "user.revoke" RevokeRight -> UserInfo,
            }
            Query {
                "claim.list" ListWork -> Vec<WorkInfo>,
                "claim.read" ReadPull -> Vec<$crate::Delivery>,
                "client.list" ListClients -> Vec<ClientInfo>,
                "definition.list" ListDefinitions -> Page<Definition, $crate::DefinitionKey>,
                "definition.show" ShowDefinition -> Definition,
                "destination.list" ListDestinations -> Vec<DestinationInfo>,
                "event.history" ListRaised -> Page<Raised, u64>,
                "job.list" ListJobs -> Page<JobInfo, $crate::Name>,
                "job.show" ShowJob -> JobInfo,
                "log.audit" ListAudit -> Page<Record, u64>,
                "log.system" ListSystemLog -> Page<Record, u64>,
                "mode.show" ShowMode -> ModeInfo,
                "periodic.list" ListPeriodic -> Page<PeriodicInfo, $crate::Name>,
                "periodic.show" ShowPeriodic -> PeriodicInfo,
                "queue.errors" ListErrors -> Page<ErrorGroup, $crate::QueueName>,
                "queue.list" ListQueues -> Page<QueueInfo, $crate::QueueName>,
                "queue.show" ShowQueue -> QueueInfo,
                "queue.stops" ListStops -> Page<StopInfo, $crate::Pattern>,
                "queue.tally" TallyQueues -> Page<Tally, $crate::QueueName>,
                "queue.units" ListUnits -> Page<UnitInfo, $crate::Place>,
                "queue.wait" AwaitEmpty -> (),
                "queue.why" ExplainQueue -> Why,
                "run.chain" ShowChain -> Vec<RunInfo>,
                "run.ended" ListEnded -> Page<EndedRuns, EndedCursor>,
                "run.forecast" ShowForecast -> Forecast,
                "run.list" ListRuns -> Page<RunInfo, RunId>,
                "run.log" ReadLog -> LogPage,
                "run.show" ShowRun -> RunInfo,
                "run.wait" AwaitRun -> RunInfo,
                "run.why" ExplainRun -> RunReason,
                "step.checkpoint" PassCheckpoint -> (),
                "step.wait-cancel" AwaitCancel -> (),
                "step.wait-tasks" AwaitTasks -> Vec<TaskResult>,
                "sweep.wait" AwaitSweep -> Swept,
                "tid.list" ListTids -> Page<TidInfo, $crate::Tid>,
                "tid.stamp" GetStamp -> u64,
                "token.list" ListTokens -> Vec<TokenInfo>,
                "unit.outcome" AwaitOutcome -> Option<$crate::Failure>,
                "unit.show" ShowUnit -> UnitInfo,
                "unit.trace" TraceUnit -> UnitInfo,
                "user.list" ListUsers -> Vec<UserInfo>,
                "user.self" ShowSelf -> UserInfo,
            }
            Probe {
                "cluster.status" ShowCluster -> ClusterInfo,
                "cluster.verify" VerifyCluster -> Verified,
                "destination.test" TestDestination -> Vec<Finding>,
                "job.check" CheckJob -> Vec<Finding>,
            }
        }
    };
}

macro_rules! declare {
    ($($kind:ident { $($name:literal $operation:ident -> $reply:ty,)* })*) => {
        #[derive(Debug, Clone, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Request {
            $($kind($kind),)*
        }

        $(
            #[derive(Debug, Clone, Serialize, Deserialize)]
            pub enum $kind {
                $(#[serde(rename = $name)] $operation($operation),)*
            }

            impl $kind {
                pub const NAMES: &[&str] = &[$($name),*];
                pub fn name(&self) -> &'static str {
                    match self {
                        $(Self::$operation(_) => $name,)*
                    }
                }
            }

            $(impl Operation for $operation {
                const NAME: &str = $name;
                type Reply = $reply;
                fn into_request(self) -> Request {
                    Request::$kind($kind::$operation(self))
                }
            })*
        )*
    };
}

operations!(declare);

/// Rises with each release that adds to what the log can hold. A change is proposed only once every node has its level.
pub const LEVEL: u32 = 1;

impl Change {
    /// Whether it is safe to repeat as it is, and so needs no ticket.
    pub fn is_repeatable(&self) -> bool {
        matches!(self, Self::ReceiveUnits(_) | Self::ReceiveConfirms(_) | Self::BeginBackup(_))
    }

    /// The [`LEVEL`] that brought it, or the newest field that it uses.
    pub fn level(&self) -> u32 {
        1
    }
}

pub trait Operation {
    const NAME: &str;
    type Reply: Serialize + DeserializeOwned;
    fn into_request(self) -> Request;
}

/// Part of a listing. It may be empty and still have a next page, since the work for one page is bounded.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "PageOf{Row}")]
pub struct Page<Row, Cursor> {
    pub rows: Vec<Row>,
    pub next: Option<Cursor>,
}

/// An operation that answers in pages.
pub trait Listing: Operation<Reply = Page<Self::Row, Self::Cursor>> + Clone {
    type Row;
    type Cursor;
    /// Where the page starts.
    fn cursor(&mut self) -> &mut Option<Self::Cursor>;
}

macro_rules! listings {
    ($($operation:ident: $row:ty, $cursor:ty;)*) => {$(
        impl Listing for $operation {
            type Row = $row;
            type Cursor = $cursor;
            fn cursor(&mut self) -> &mut Option<$cursor> {
                &mut self.from
            }
        }
    )*};
}

listings! {
    ListQueues: QueueInfo, crate::QueueName;
    ListErrors: ErrorGroup, crate::QueueName;
    TallyQueues: Tally, crate::QueueName;
    ListEnded: EndedRuns, EndedCursor;
    ListStops: StopInfo, crate::Pattern;
    ListUnits: UnitInfo, crate::Place;
    ListTids: TidInfo, crate::Tid;
    ListRuns: RunInfo, RunId;
    ListDefinitions: Definition, crate::DefinitionKey;
    ListRaised: Raised, u64;
    ListAudit: Record, u64;
    ListSystemLog: Record, u64;
    ListPeriodic: PeriodicInfo, crate::Name;
    ListJobs: JobInfo, crate::Name;
    ReleaseJobs: crate::Name, crate::Name;
    WithdrawJobs: crate::Name, crate::Name;
    DeleteJobs: crate::Name, crate::Name;
}

/// Numbers a producer's request, so that the cluster can tell a resend from a new one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub producer: u64,
    pub number: u64,
}
