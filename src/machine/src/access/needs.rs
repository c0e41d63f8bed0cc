//! The rights that each operation needs. One that is not listed here does not compile.
//!
//! A cluster administrator passes without these checks. What is not found needs the right for all of its kind.

use quorun_api::Right::*;
use quorun_api::*;

use super::{Permit, Rights};
use crate::jobs::launches::Launch;
use crate::queues::tids;
use crate::state::key::Range;
use crate::work::claims::Work;

pub trait Guarded {
    fn check(&self, rights: Rights) -> Permit;
}

macro_rules! needs {
    ($($($operation:ident),+ => $check:expr;)*) => {$($(
        impl Guarded for $operation {
            fn check(&self, rights: Rights) -> Permit {
                let check: fn(&Self, Rights) -> Permit = $check;
                check(self, rights)
            }
        }
    )+)*};
}

fn queues(pattern: impl Into<Pattern>) -> Scope {
    Scope::ANY.queues(pattern)
}

pub(super) fn jobs(pattern: impl Into<Pattern>) -> Scope {
    Scope::ANY.jobs(pattern)
}

const ALL: Pattern = Pattern::ALL;

needs! {
    ShowSelf, ShowCluster, OpenSession, CloseSession, ListClients => |_, r| r.need_some();
    CreateClient, DeleteClient, SetQuota => |_, r| r.need_cluster("clients and quotas");
    GrantRight, RevokeRight, DeleteUser, ListUsers, CreateToken, RevokeToken, ListTokens
        => |_, r| r.need_cluster("users and tokens");
    AddNode, PromoteNode, RemoveNode, ReplaceNode, DrainNode, SwitchMode, VerifyCluster, ListSystemLog
        => |_, r| r.need_cluster("nodes, their modes and their log");
    BeginBackup, ResumeCluster => |_, r| r.need_cluster("backups");
    SubmitJob => |_, r| r.need_cluster("external programs");
    TestDestination => |_, r| r.need_cluster("destinations");
    ListAudit => |_, r| r.need(Audit, Scope::whole());

    // What it changes is checked once that is known, by `Rights::defines`.
    Apply => |_, r| r.need_one([Plan, Configure, Modify], Scope::ANY);
    ListDefinitions
        => |it, r| r.need(View, if it.kind == DefinitionKind::Job { jobs(ALL) } else { Scope::ANY })
            .and(r.reads_data_of(it.kind));
    ShowDefinition
        => |it, r| r.need(View, if it.key.kind == DefinitionKind::Job { jobs(it.key.name.parse().unwrap_or(ALL)) } else { Scope::ANY })
            .and(r.reads_data_of(it.key.kind));
    ShowMode, ListRaised, ListDestinations, ShowPeriodic, ListPeriodic => |_, r| r.need(View, Scope::ANY);
    ListWork => |_, r| r.need(View, queues(ALL).jobs(ALL));

    SendUnits => |it, r| it.transactions.iter().try_for_each(|units| r.sends(units));
    PrepareUnits, ReceiveUnits => |it, r| r.sends(&it.units);
    CommitPrepared => |it, r| r.decides(&it.tid).and_then(|()| r.sends(&it.units));
    AbortPrepared => |it, r| r.decides(&it.tid);
    GetStamp, AwaitOutcome, ReceiveConfirms => |_, r| r.need(Send, Scope::ANY);
    ConfirmTids => |_, r| r.need_one([Send, Operate], Scope::ANY);
    HoldUnit => |it, r| r.holds(it.fence);

    ListQueues, ListErrors => |it, r| r.need(View, queues(&it.pattern));
    AwaitEmpty => |it, r| r.need_one([View, Send], queues(&it.pattern));
    ShowQueue, ExplainQueue => |it, r| r.need_one([View, Pull], queues(&it.queue));
    ListStops, ListTids, TallyQueues => |_, r| r.need(View, queues(ALL));
    ListUnits => |it, r| r.need(if it.calls { ReadPayloads } else { View }, queues(&it.pattern));
    ShowUnit, TraceUnit => |it, r| r.on_unit(View, &it.tid);
    StopQueues, RestartQueues, ActivateQueues, RetryQueues, ParkFailed, RestoreParked, DeleteQueues
        => |it, r| r.need(Operate, queues(&it.pattern));
    AwaitSweep => |_, r| r.need(Operate, Scope::ANY);
    SwitchScheduler => |_, r| r.need(Operate, queues(ALL));
    DeleteUnit, ParkUnit, RestoreUnit, RetryUnit, EndHold => |it, r| r.on_unit(Operate, &it.tid);
    BeginEdit => |it, r| r.on_unit(Operate, &it.tid).and(r.on_unit(ReadPayloads, &it.tid));
    EndEdit => |it, r| r.holds(it.fence).and_then(|()| r.edits(it));
    PullUnits => |it, r| r.need(Pull, queues(&it.queue));
    ReadPull, EndPull, RenewClaim, WriteStep, PassCheckpoint, AwaitCancel, AwaitTasks => |it, r| r.holds(it.fence);
    StartTasks
        => |it, r| r.holds(it.fence)
            .and_then(|()| it.calls.iter().try_for_each(|call| r.need(Send, Scope::ANY.functions(&call.function))));

    RaiseEvent => |_, r| r.need(Raise, Scope::ANY);
    ListJobs => |it, r| r.need(View, jobs(&it.pattern));
    ShowJob, CheckJob => |it, r| r.need(View, jobs(&it.name));
    StartJob => |it, r| r.need(Release, jobs(&it.name)).and(r.on_jobs(&Pattern::from(&it.name)));
    ReleaseJobs => |it, r| r.need(Release, jobs(&it.pattern));
    WithdrawJobs, DeleteJobs => |it, r| r.on_jobs(&it.pattern);
    SuspendJobs => |_, r| r.need(Modify, jobs(ALL));
    ListRuns => |it, r| r.need(View, jobs(it.job.as_ref().map_or(ALL, Pattern::from)));
    ShowRun, AwaitRun, ExplainRun => |it, r| r.need(View, r.run(it.id));
    ShowChain, ListEnded, ShowForecast => |_, r| r.need(View, jobs(ALL));
    ReadLog => |it, r| r.need(if it.spool { ReadSpool } else { ReadLogs }, r.run(it.id));
    PrintSpool => |it, r| r.need(ReadSpool, r.run(it.id)).and(r.need(RunCommand, Scope::ANY.commands(&it.command)));
    CancelRun, CaptureRun, ResumeRun, ArchiveRun => |it, r| r.on_run(it.id);
    AcceptRun => |it, r| r.need(Release, r.run(it.id)).and(r.on_run(it.id));
    RestartRun
        => |it, r| r.need(Release, r.run(it.id))
            .and(r.on_run(it.id))
            .and_then(|()| r.run(it.id).jobs.iter().filter(|_| it.current).try_for_each(|job| r.on_jobs(job)));
    DeleteRuns
        => |it, r| r.need_one([Plan, Modify], Scope::ANY)
            .and_then(|()| it.ids.iter().take(limits::DELETED_RUNS.most).try_for_each(|id| r.on_run(*id)));
}

impl Guarded for Offer {
    fn check(&self, rights: Rights) -> Permit {
        // Its units may come from any queue.
        self.functions.iter().try_for_each(|functions| rights.need(Serve, queues(ALL).functions(functions)))
    }
}

impl Rights<'_> {
    pub fn sends(self, units: &[Unit]) -> Permit {
        if self.has(Send, &queues(ALL).functions(ALL)) {
            return Ok(());
        }
        self.need(Send, Scope::ANY)?;
        quorun_api::check_transaction(units)?;
        units.iter().try_for_each(|unit| {
            let named =
                unit.receivers.iter().map(|receiver| receiver.queue.as_ref().map_or(Pattern::NAMELESS, Pattern::from));
            let mut places: Vec<_> = unit.queues.iter().map(Pattern::from).chain(named).collect();
            places.extend(places.is_empty().then_some(Pattern::NAMELESS));
            places.extend(unit.target_queue.iter().map(Pattern::from));
            self.calls(&places, &unit.calls)
        })
    }

    /// One grant must cover all the queues, and each call. That takes time for their sum, not their product.
    fn calls(self, places: &[Pattern], calls: &[Call]) -> Permit {
        let covering = |grant: &&Grant| {
            grant.right.includes(Send) && places.iter().all(|queue| grant.scope.covers(&queues(queue)))
        };
        let grants: Vec<_> = self.here().filter(covering).collect();
        let is_denied =
            |call: &&Call| !grants.iter().any(|grant| grant.scope.covers(&Scope::ANY.functions(&call.function)));
        let Some(call) = calls.iter().find(is_denied) else { return Ok(()) };
        places.iter().try_for_each(|queue| self.need(Send, queues(queue).functions(&call.function)))?;
        Err(Refusal::denied(format!("no one grant of user {} covers all the queues of the unit", self.actor.user)))
    }

    fn edits(self, edit: &EndEdit) -> Permit {
        let Some(Work::Edit(id)) = self.state.claims.get(&edit.fence).map(|claim| &claim.work) else { return Ok(()) };
        let unit = self.state.claims.get(&edit.fence).and_then(|claim| self.state.units.get(claim.client, id));
        let places: Vec<_> = unit.iter().flat_map(|unit| unit.queues.iter().map(Pattern::from)).collect();
        self.calls(&places, edit.calls.as_deref().unwrap_or_default())
    }

    fn on_queues(self, right: Right, names: &[QueueName]) -> Permit {
        names.iter().try_for_each(|queue| self.need(right, queues(queue)))
    }

    pub fn on_unit(self, right: Right, tid: &Tid) -> Permit {
        match tids::unit(self.state, self.actor.client, tid) {
            Ok(unit) => self.on_queues(right, &unit.queues),
            Err(_) => self.need(right, queues(ALL)),
        }
    }

    /// A decision that has been made is only told again.
    fn decides(self, tid: &Tid) -> Permit {
        self.need(Send, Scope::ANY)?;
        let prepared =
            self.state.prepared_tids.get(self.owner(), tid).and_then(|id| self.state.prepared.get(self.owner(), &id));
        let mut held = prepared
            .iter()
            .flat_map(|prepared| &prepared.units)
            .filter_map(|(client, id)| self.state.units.get(*client, id));
        held.try_for_each(|unit| self.on_queues(Send, &unit.queues))
    }

    /// A fence can be guessed, so it takes the right that would get such a claim. One that has ended is refused later.
    fn holds(self, fence: Fence) -> Permit {
        let claim = self
            .state
            .claims
            .get(&fence)
            .filter(|claim| crate::outbound::sides::owner(self.state, claim.client) == self.owner());
        let Some(claim) = claim else {
            return self.need_one([Serve, Pull, Operate], Scope::ANY);
        };
        let serves = |function: &Name| self.need(Serve, Scope::ANY.functions(function));
        let unit = |id| self.state.units.get(claim.client, id);
        match &claim.work {
            Work::Units(activation) => {
                activation.units.iter().filter_map(unit).try_for_each(|unit| match claim.process {
                    None => self.on_queues(Pull, &unit.queues),
                    Some(_) => unit.functions.iter().try_for_each(serves),
                })
            }
            Work::Edit(id) => unit(id).map_or(Ok(()), |unit| self.on_queues(Operate, &unit.queues)),
            Work::Step(_, Launch::Call(call)) => serves(&call.function),
            Work::Task(run, number) => crate::jobs::tasks::call(self.state, claim.client, *run, *number)
                .map_or(Ok(()), |call| serves(&call.function)),
            Work::Step(run, _) | Work::Run(run) => self.on_run(*run),
        }
    }

    fn reads_data_of(self, kind: DefinitionKind) -> Permit {
        if kind == DefinitionKind::Periodic { self.need(ReadPayloads, queues(ALL)) } else { Ok(()) }
    }

    /// Their own take the right to plan, and others' the right to modify.
    pub(super) fn on_jobs(self, pattern: &Pattern) -> Permit {
        let is_own = || {
            self.state.jobs.scan(self.owner(), Range::matching(pattern)).all(|(_, job)| job.owner == *self.actor.user)
        };
        if self.has(Modify, &jobs(pattern)) {
            return Ok(());
        }
        self.need(Plan, jobs(pattern))?;
        if is_own() { Ok(()) } else { self.need(Modify, jobs(pattern)) }
    }

    fn run(self, id: RunId) -> Scope {
        jobs(self.state.runs.get(self.owner(), &id).map_or(ALL, |run| Pattern::from(&run.info.job)))
    }

    fn on_run(self, id: RunId) -> Permit {
        let is_own = self.state.runs.get(self.owner(), &id).is_none_or(|run| run.info.user == *self.actor.user);
        self.need_one([if is_own { Plan } else { Modify }, Modify], self.run(id))
    }
}
