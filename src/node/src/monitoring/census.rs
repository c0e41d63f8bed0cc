//! What can only be found by visiting all of a client's queues and jobs. It is counted in the background, only while
//! someone asks, and in a small part of the machine's time. So a huge backlog makes it old, and makes nothing slow.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::stream::{FuturesUnordered, StreamExt};
use quorun_api::encoding::decode;
use quorun_api::*;
use tokio::sync::{Semaphore, watch};

use crate::replicated::Replicated;

/// One that is younger is not taken again.
const FRESH: Span = Span::seconds(1);
/// An asker waits this long for a new one, and then takes the last.
const WAIT: Duration = Duration::from_millis(50);
/// After this much work on one census, it rests `REST` times as long as it works.
const FREE_WORK: Duration = Duration::from_millis(20);
const REST: u32 = 19;
/// Each has series of its own.
pub const MOST_JOBS: usize = 2000;

pub struct Census {
    pub begun: Time,
    pub tallies: Vec<Tally>,
    pub registrations: Vec<Pattern>,
    /// Those that start by themselves, or have failed.
    pub jobs: Vec<JobInfo>,
    pub longest_ready: Span,
}

#[derive(Clone)]
pub struct Censuses {
    cluster: Replicated,
    board: watch::Sender<Board>,
    /// However many clients are counted, one page is read or rested after at a time.
    turn: Arc<Semaphore>,
}

#[derive(Default)]
struct Board {
    taken: BTreeMap<Name, Arc<Census>>,
    wanted: BTreeSet<Name>,
}

impl Censuses {
    pub fn new(cluster: Replicated) -> Self {
        Self { cluster, board: watch::Sender::default(), turn: Arc::new(Semaphore::new(1)) }
    }

    pub async fn of(&self, clients: impl IntoIterator<Item = Name>) -> BTreeMap<Name, Arc<Census>> {
        let (clients, now): (BTreeSet<_>, _) = (clients.into_iter().collect(), Time::now());
        let mut new = BTreeSet::new();
        self.board.send_modify(|board| {
            let is_old =
                |client: &&Name| board.taken.get(*client).is_none_or(|it| it.begun.0.abs_diff(now.0) > FRESH.0);
            new = clients.iter().filter(is_old).filter(|client| !board.wanted.contains(*client)).cloned().collect();
            board.wanted.extend(new.iter().cloned());
        });
        tokio::time::timeout(WAIT, self.board.subscribe().wait_for(|board| board.wanted.is_disjoint(&new)))
            .await
            .map(drop)
            .ok();
        let board = self.board.borrow();
        clients.into_iter().filter_map(|client| Some((client.clone(), board.taken.get(&client)?.clone()))).collect()
    }

    pub async fn take_forever(&self) -> Infallible {
        let (mut board, mut under_way, mut counting) =
            (self.board.subscribe(), BTreeSet::new(), FuturesUnordered::new());
        loop {
            for client in board.borrow_and_update().wanted.iter().filter(|client| under_way.insert((*client).clone())) {
                let client = client.clone();
                counting.push(async move { (self.take(&client).await, client) });
            }
            tokio::select! {
                _ = board.changed() => {}
                Some((census, client)) = counting.next() => self.board.send_modify(|board| {
                    under_way.remove(&client);
                    board.wanted.remove(&client);
                    board.taken.retain(|name, old| *name != client && Time::now().since(old.begun) < Span::minutes(60));
                    board.taken.extend(census.ok().map(|census| (client, Arc::new(census))));
                }),
            }
        }
    }

    async fn take(&self, client: &Name) -> Result<Census, Refusal> {
        let caller = Caller { client: client.clone(), user: Name::ADMIN, to: None };
        let (begun, mut reader) = (Time::now(), Reader { censuses: self, caller, worked: Duration::ZERO });
        let (mut tallies, mut registrations, mut jobs) = (Vec::new(), Vec::new(), Vec::new());
        let busy = reader.ask(ListDestinations {}).await?.into_iter().filter(|it| it.queues > 0);
        for side in busy.map(|it| Some(it.name)).chain([None]) {
            reader.caller.to = side;
            let add = |rows| tallies = Tally::merge(std::mem::take(&mut tallies).into_iter().chain(rows));
            reader.walk(TallyQueues::default(), add).await?;
        }
        let add = |rows: Vec<Definition>| {
            registrations.extend(rows.into_iter().filter_map(|it| Some(it.try_as_registration()?.pattern)))
        };
        reader.walk(ListDefinitions { kind: DefinitionKind::Registration, from: None }, add).await?;
        // Those that have failed are kept before any other.
        let add = |rows: Vec<JobInfo>| {
            jobs.extend(
                rows.into_iter()
                    .filter(|job| job.status == RunStatus::Released || job.last_status == Some(RunStatus::Canceled)),
            );
            jobs.sort_by_key(|job| job.last_status != Some(RunStatus::Canceled));
            jobs.truncate(MOST_JOBS);
        };
        reader.walk(ListJobs::new(Pattern::ALL), add).await?;
        let ready =
            reader.ask(ListRuns { status: Some(RunStatus::Ready), limit: Some(100), ..ListRuns::default() }).await?;
        let longest_ready =
            ready.rows.iter().filter(|run| run.attempts == 0).filter_map(|run| run.delay).max().unwrap_or_default();
        Ok(Census { begun, tallies, registrations, jobs, longest_ready })
    }
}

struct Reader<'a> {
    censuses: &'a Censuses,
    caller: Caller,
    worked: Duration,
}

impl Reader<'_> {
    async fn ask<O: Operation>(&mut self, operation: O) -> Result<O::Reply, Refusal> {
        let Request::Query(query) = operation.into_request() else { return Err(Refusal::invalid("it is no query")) };
        let (caller, is_long) = (self.caller.clone(), self.worked > FREE_WORK);
        let _turn = if is_long { self.censuses.turn.acquire().await.ok() } else { None };
        let timed = self.censuses.cluster.replica.scan(move |machine| {
            let start = Instant::now();
            (machine.query(&caller, query), start.elapsed())
        });
        let (reply, took) = timed.await;
        self.worked += took;
        if is_long {
            tokio::time::sleep(REST * took).await;
        }
        decode(&reply?)
    }

    async fn walk<L: Listing>(&mut self, mut listing: L, mut take: impl FnMut(Vec<L::Row>)) -> Result<(), Refusal> {
        loop {
            let Page { rows, next } = self.ask(listing.clone()).await?;
            take(rows);
            *listing.cursor() = next;
            if listing.cursor().is_none() {
                return Ok(());
            }
        }
    }
}
