//! Each command does bounded work, however many queues and units there are or have been.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use quorun_api::*;
use quorun_machine::{Assignment, Command, Machine, MemoryStore, Rows, Store, Write};

use crate::rig::{Rig, parse};

fn rig() -> Rig {
    let mut rig = Rig::new();
    rig.start(&parse("n1"), 4, 0);
    let handler =
        Handler { name: parse("h"), functions: vec![parse("f")], target: Target::Command(vec!["true".to_owned()]) };
    rig.call(Apply::set(Definition::Handler(handler))).unwrap();
    rig
}

fn send(rig: &mut Rig, queues: impl Iterator<Item = String>) {
    let call = Call { function: parse("f"), payload: Payload::Json("1".into()) };
    let units = queues.map(|queue| Unit { calls: vec![call.clone()], queues: vec![parse(queue)], ..Unit::default() });
    assert_eq!(rig.call(SendUnits { transactions: vec![units.collect()] }).unwrap().refused, None);
}

fn register(rig: &mut Rig, pattern: &str) {
    rig.call(Apply::set(Definition::Registration(Registration::new(parse(pattern))))).unwrap();
}

fn running(rig: &Rig) -> Vec<String> {
    let queue = |(_, work)| {
        if let Assignment::Units(task, _) = work { Some(task.deliveries[0].queues[0].name.to_string()) } else { None }
    };
    rig.assignments([], 0).into_iter().filter_map(queue).collect()
}

/// Ends all that is running. Returns whether there was any.
fn report(rig: &mut Rig, failure: Option<Failure>) -> bool {
    let outcome =
        |fence| Outcome { fence, done: usize::from(failure.is_none()), failure: failure.clone(), ..Outcome::default() };
    let outcomes: Vec<_> = rig.assignments([], 0).iter().map(|(_, work)| outcome(work.fence())).collect();
    !outcomes.is_empty() && rig.apply(Command::Report { worker: None, user: None, outcomes }).is_ok()
}

/// Takes a sweep's remaining steps, each of which changes only so many rows.
fn finish(rig: &mut Rig, begun: Swept) -> Swept {
    loop {
        assert!(rig.machine.unwritten_rows() < 3000, "{} rows in one step", rig.machine.unwritten_rows());
        rig.reopen();
        if !rig.tick() {
            return rig.call(AwaitSweep { sweep: begun.pending.expect("it takes several steps") }).unwrap();
        }
    }
}

#[test]
fn a_delete_lets_nothing_start_and_spares_what_came_later() {
    let mut rig = rig();
    send(&mut rig, (0..1500).map(|number| format!("Q{number}")).chain(vec!["Qdeep".to_owned(); 1500]));
    rig.reopen();
    let begun = rig
        .call(DeleteQueues { pattern: parse("Q*"), first: false, parked: false, filter: Filter::default() })
        .unwrap();
    register(&mut rig, "*");
    send(&mut rig, ["Qdeep", "Qnew"].map(str::to_owned).into_iter());
    assert_eq!(running(&rig), ["Qnew"]);
    let ended = finish(&mut rig, begun);
    assert_eq!((ended.changed, ended.units, ended.skipped), (1501, 3000, 0));
    assert_eq!(running(&rig), ["Qnew", "Qdeep"]);
}

#[test]
fn a_stop_and_a_restart_without_activation_hold_from_their_commit() {
    let mut rig = rig();
    send(&mut rig, (0..2000).map(|number| format!("Q{number}")));
    register(&mut rig, "*");
    while rig.tick() {}
    rig.reopen();
    let begun = rig.call(StopQueues::new(Pattern::ALL)).unwrap();
    assert!(report(&mut rig, None) && running(&rig).is_empty());
    assert_eq!(finish(&mut rig, begun).changed, 2000);

    let begun = rig.call(RestartQueues { no_activate: true, ..RestartQueues::new(Pattern::ALL) }).unwrap();
    register(&mut rig, "Q999");
    assert_eq!((finish(&mut rig, begun).changed, running(&rig).len()), (1996, 0));
}

#[test]
fn a_retry_does_not_touch_an_error_that_came_after_it() {
    let mut rig = rig();
    register(&mut rig, "*");
    send(&mut rig, (0..1000).map(|number| format!("Q{number}")));
    while report(&mut rig, Some(Failure::crash("old"))) {}
    rig.reopen();
    let begun = rig.call(RetryQueues { pattern: Pattern::ALL, filter: Filter::default() }).unwrap();
    while report(&mut rig, None) {}
    send(&mut rig, ["Z".to_owned()].into_iter());
    report(&mut rig, Some(Failure::crash("new")));
    rig.reopen();
    assert_eq!(finish(&mut rig, begun).changed, 1000);
    assert_eq!(rig.call(ShowQueue { queue: parse("Z") }).unwrap().status, QueueStatus::Sysfail);
}

/// Counts the deleted keys that scans step over, as they must in RocksDB until it compacts.
struct Graveyard {
    rows: Arc<MemoryStore>,
    deleted: Mutex<BTreeSet<Vec<u8>>>,
    crossed: AtomicUsize,
}

impl Store for Graveyard {
    fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.rows.get(key)
    }

    fn scan(&self, start: &[u8], end: &[u8]) -> Rows<'_> {
        let first = self.rows.scan(start, end).next().map_or(end.to_vec(), |(key, _)| key);
        self.crossed.fetch_add(self.deleted.lock().range(start.to_vec()..first).count(), Ordering::Relaxed);
        self.rows.scan(start, end)
    }

    fn scan_back(&self, start: &[u8], end: &[u8]) -> Rows<'_> {
        self.rows.scan_back(start, end)
    }

    fn damaged(&self, problem: String) -> ! {
        panic!("{problem}")
    }
}

#[test]
fn finding_the_first_unit_steps_over_none_that_have_passed() {
    let mut rig = rig();
    register(&mut rig, "*");
    rig.reopen();
    let store =
        Arc::new(Graveyard { rows: rig.store.clone(), deleted: Mutex::default(), crossed: AtomicUsize::new(0) });
    rig.machine = Machine::open(store.clone());
    send(&mut rig, (0..2000).map(|number| if number % 2 == 0 { "deep".to_owned() } else { format!("Q{number}") }));
    while report(&mut rig, None) {
        let writes = rig.machine.take_writes();
        store.deleted.lock().extend(
            writes.iter().filter_map(|write| if let Write::Delete(key) = write { Some(key.clone()) } else { None }),
        );
        rig.store.write(writes);
    }
    assert!(store.deleted.lock().len() > 6000);
    assert_eq!(store.crossed.load(Ordering::Relaxed), 0);
}

#[test]
fn a_function_name_for_each_queue_does_not_fill_memory_and_all_run() {
    let mut rig = rig();
    register(&mut rig, "*");
    let unit = |number| {
        let call = Call { function: parse(format!("ship_{number}")), payload: Payload::Json("1".into()) };
        Unit { calls: vec![call], queues: vec![parse(format!("Q{number}"))], ..Unit::default() }
    };
    rig.call(SendUnits { transactions: vec![(0..1000).map(unit).collect()] }).unwrap();
    send(&mut rig, ["served".to_owned()].into_iter());
    rig.elapse(Span::seconds(10));
    assert_eq!(running(&rig), ["served"]);
    rig.reopen();
    let lanes = 8;
    assert!(rig.store.scan(&[lanes], &[lanes + 1]).count() < 300);

    let handler = Handler {
        name: parse("ship"),
        functions: vec![parse("ship*")],
        target: Target::Command(vec!["true".to_owned()]),
    };
    rig.call(Apply::set(Definition::Handler(handler))).unwrap();
    while report(&mut rig, None) {}
    assert_eq!(rig.call(AwaitEmpty { pattern: Pattern::ALL }), Ok(()));
}

fn destination(rig: &mut Rig, name: &str) {
    let target = Target::Cluster(Remote {
        addresses: vec!["far:1".to_owned()],
        token: Secret("t".to_owned()),
        client: None,
        tls: None,
    });
    rig.call(Apply::set(Definition::Destination(
        Destination { name: parse(name), store: true, terms: Terms::default(), target }.into(),
    )))
    .unwrap();
}

#[test]
fn a_payload_for_many_receivers_is_stored_once_and_freed_with_the_last() {
    let mut rig = rig();
    let stored = |rig: &mut Rig| {
        rig.reopen();
        rig.store.scan(&[0], &[255]).map(|(key, row)| key.len() + row.len()).sum::<usize>()
    };
    (0..10).for_each(|number| destination(&mut rig, &format!("d{number}")));
    let (before, receivers) =
        (stored(&mut rig), (0..100).map(|number| parse(format!("d{}=Q{number}", number % 10))).collect());
    let calls = vec![Call { function: parse("f"), payload: Payload::Bytes(vec![7; 1 << 20].into()) }];
    let sent = rig
        .call(SendUnits {
            transactions: vec![vec![Unit { calls, receivers, nosend: Some(NoSend::X), ..Unit::default() }]],
        })
        .unwrap();
    for (index, sent) in sent.committed[0].iter().enumerate() {
        assert!(index % 33 != 0 || ((1 << 20)..(1 << 20) * 11 / 10).contains(&(stored(&mut rig) - before)));
        assert_eq!(rig.call(ShowUnit { tid: sent.tid.clone() }).unwrap().calls[0].payload.bytes().len(), 1 << 20);
        rig.call(DeleteUnit { tid: sent.tid.clone() }).unwrap();
    }
    assert!(stored(&mut rig) - before < 100_000);
}

#[test]
fn periodic_messages_that_are_not_due_need_no_tick() {
    let mut rig = rig();
    let message = |number| {
        let (name, start) = (parse(format!("p{number}")), Some(rig.wall().plus(Span::days(1))));
        Definition::Periodic(Periodic {
            name,
            queue: parse("Q"),
            function: parse("f"),
            data: None,
            every: Span(1),
            start,
            limit: None,
        })
    };
    rig.call(Apply { set: (0..1000).map(message).collect(), ..Apply::default() }).unwrap();
    while rig.tick() {}
    let entries = rig.log.len();
    rig.elapse(Span::minutes(30));
    assert!(!rig.log[entries..].iter().any(|(_, command)| matches!(command, Command::Tick(_))));
}

#[test]
fn a_transaction_is_taken_up_to_each_limit_and_refused_past_it() {
    let unit = |calls, bytes, queues: usize| Unit {
        calls: vec![Call { function: parse("f"), payload: Payload::Bytes(vec![0; bytes].into()) }; calls],
        queues: (0..queues).map(|number| parse(format!("Q{number}"))).collect(),
        ..Unit::default()
    };
    type Units<'a> = &'a dyn Fn(usize) -> Vec<Unit>;
    let cases: [(&str, Units); 5] = [
        ("16 MiB", &|over| vec![unit(1, (16 << 20) + over, 0)]),
        ("32 MiB", &|over| vec![unit(1, 16 << 20, 0), unit(1, 16 << 20, 0), unit(1, over, 0)]),
        ("10000 units", &|over| vec![unit(1, 0, 0); 10_000 + over]),
        ("10000 calls", &|over| vec![unit(10_000 + over, 0, 0)]),
        ("10000 places", &|over| vec![unit(1, 0, 5_000), unit(1, 0, 5_000 + over)]),
    ];
    for (limit, units) in cases {
        let refused = |over| rig().call(SendUnits { transactions: vec![units(over)] }).unwrap().refused;
        assert_eq!(refused(0), None, "{limit}");
        assert!(refused(1).is_some_and(|it| it.kind == RefusalKind::TooLarge && it.message.contains(limit)), "{limit}");
    }
}

#[test]
fn a_chain_of_more_than_a_page_shows_the_nearest_runs() {
    let mut rig = rig();
    let job = |name: String, after: &[&str]| {
        let start = Start { after_job: after.iter().map(parse).collect(), ..Start::default() };
        Definition::from(Job { start, ..Job::new(parse(name), vec![Step::program(vec!["true".to_owned()])]) })
    };
    let mut set = vec![job("first".to_owned(), &[]), job("far".to_owned(), &["near-0"])];
    set.extend((0..limits::PAGE_ROWS.most - 1).map(|number| job(format!("near-{number}"), &["first"])));
    rig.call(Apply { set, ..Apply::default() }).unwrap();
    let id = rig.call(StartJob { name: parse("first"), alone: false, argument: None }).unwrap().id;

    let chain = rig.call(ShowChain { id }).unwrap();
    assert_eq!((chain.len(), chain[0].id), (limits::PAGE_ROWS.most, id));
    assert!(chain[1..].iter().all(|run| run.job.starts_with("near-")));
    let near = chain.iter().find(|run| &*run.job == "near-0").unwrap().id;
    assert!(rig.call(ShowChain { id: near }).unwrap().iter().any(|run| &*run.job == "far"));
}
