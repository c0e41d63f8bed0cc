//! Rights: every operation against every role, and the ways in which a user might run more than theirs allow.

use std::collections::BTreeSet;
use std::io::Write;

use itertools::Itertools;
use quorun_api::*;
use quorun_machine::{Assignment, Command};
use serde_json::{Value, json};

use crate::rig::{Rig, parse};

const ROLES: [&str; 7] = ["viewer", "producer", "worker", "planner", "operator", "admin", "monitor"];

pub fn request(name: &str, fields: Value) -> Request {
    let kinds = [("change", Change::NAMES), ("query", Query::NAMES), ("probe", Probe::NAMES)];
    let (kind, _) = kinds.into_iter().find(|(_, names)| names.contains(&name)).unwrap();
    serde_json::from_value(json!({ kind: { name: fields } })).unwrap_or_else(|error| panic!("{name}: {error}"))
}

fn ask(rig: &mut Rig, user: &str, name: &str, fields: Value) -> Result<(), Refusal> {
    rig.user = parse(user);
    let reply = rig.request(request(name, fields));
    while rig.tick() {}
    reply.map(drop)
}

fn grant(rig: &mut Rig, user: &str, right: &str, scope: Value) {
    ask(rig, "admin", "user.grant", json!({ "user": user, "right": right, "scope": scope })).unwrap();
}

fn define(rig: &mut Rig, user: &str, definition: Value) -> Result<(), Refusal> {
    ask(rig, user, "definition.apply", json!({ "set": [definition] }))
}

fn job(name: &str, step: Value) -> Value {
    json!({ "job": { "name": name, "step": [step] } })
}

fn send(rig: &mut Rig, user: &str, queue: &str, function: &str) -> Result<(), Refusal> {
    let call = Call { function: parse(function), payload: Payload::Json("\"secret\"".into()) };
    let unit = Unit { calls: vec![call], queues: vec![parse(queue)], ..Unit::default() };
    ask(rig, user, "unit.send", json!({ "transactions": [[unit]] }))
}

#[track_caller]
fn assert_denied(result: Result<(), Refusal>, cause: &str) {
    let refusal = result.unwrap_err();
    assert!(refusal.kind == RefusalKind::Denied && refusal.message.contains(cause), "{refusal:?}");
}

/// A node, and client shop with a user for each role, named `the-ROLE`. Client other has an admin, `stranger`.
pub fn shop() -> Rig {
    let mut rig = Rig::new();
    rig.start(&parse("n1"), 4, 4);
    grant(&mut rig, "the-monitor", "monitor", json!({}));
    for client in ["other", "shop"] {
        ask(&mut rig, "admin", "client.create", json!({ "name": client })).unwrap();
    }
    rig.client = parse("other");
    grant(&mut rig, "stranger", "admin", json!({}));
    rig.client = parse("shop");
    ROLES[..6].iter().for_each(|role| grant(&mut rig, &format!("the-{role}"), role, json!({})));
    rig
}

/// Operations that take the same fields, and those fields.
pub fn samples() -> Vec<(&'static str, Value)> {
    let unit = Unit { calls: vec![Call { function: parse("f"), payload: Payload::NULL }], ..Unit::default() };
    let groups = [
        (
            "backup.create cluster.resume cluster.status cluster.verify claim.list client.list destination.list event.history log.audit log.system mode.show mode.switch periodic.list queue.stops queue.tally run.list tid.list tid.stamp token.list user.list user.self",
            json!({}),
        ),
        (
            "client.create client.delete client.quota job.start job.show job.check event.raise periodic.show destination.test user.delete node.drain node.promote node.remove node.replace",
            json!({ "name": "x" }),
        ),
        (
            "job.delete job.release job.withdraw job.list queue.activate queue.delete queue.park queue.restart queue.restore queue.retry queue.stop queue.errors queue.list queue.units queue.wait",
            json!({ "pattern": "*" }),
        ),
        (
            "run.archive run.cancel run.capture run.restart run.resume run.chain run.log run.show run.wait run.why",
            json!({ "id": 2 }),
        ),
        (
            "tid.end unit.abort unit.commit unit.delete unit.park unit.restore unit.retry unit.show unit.trace",
            json!({ "tid": "t" }),
        ),
        ("claim.renew claim.read step.checkpoint step.wait-cancel unit.edit-end", json!({ "fence": 1 })),
        ("run.ended", json!({ "since": "2027-01-01T00:00:00Z", "until": "2027-01-02T00:00:00Z" })),
        ("run.forecast", json!({ "until": "2027-01-02T00:00:00Z" })),
        ("session.open", json!({ "sha256": "short", "by": "x" })),
        ("session.close", json!({ "sha256": "x" })),
        ("queue.show queue.why", json!({ "queue": "Q" })),
        ("user.grant user.revoke", json!({ "user": "u", "right": "view" })),
        ("definition.apply", json!({ "set": [job("j", json!({ "function": "f" }))] })),
        ("definition.list", json!({ "kind": "job" })),
        ("definition.show", json!({ "key": { "kind": "job", "name": "j" } })),
        ("job.submit", json!({ "argv": ["true"] })),
        ("job.suspend", json!({ "suspended": true })),
        ("node.add", json!({ "name": "n2", "address": "n2:1" })),
        ("queue.pull", json!({ "queue": "Q", "max": 1, "lease": "1m" })),
        ("queue.pull-end", json!({ "fence": 1, "done": 0 })),
        ("run.accept", json!({ "id": 2, "reason": "r" })),
        ("run.delete", json!({ "ids": [2] })),
        ("run.print", json!({ "id": 2, "command": "lp" })),
        ("scheduler.switch", json!({ "on": false })),
        ("step.start-tasks", json!({ "fence": 1, "calls": unit.calls })),
        ("step.wait-tasks", json!({ "fence": 1, "from": 0 })),
        ("step.write", json!({ "fence": 1, "note": StepNote::Log(String::new()) })),
        ("sweep.wait", json!({ "sweep": 1 })),
        ("tid.confirm", json!({ "tids": ["t"] })),
        ("tid.receive", json!({ "sender": 1, "tids": ["t"] })),
        ("token.create", json!({ "user": "admin", "sha256": "0".repeat(64) })),
        ("token.revoke", json!({ "id": "0" })),
        ("unit.edit", json!({ "tid": "t", "lease": "1m" })),
        ("unit.hold", json!({ "tid": "t", "fence": 1 })),
        ("unit.outcome", json!({ "sender": 1, "tid": "t" })),
        ("unit.prepare", json!({ "units": [unit] })),
        ("unit.receive", json!({ "stamp": 0, "sender": 1, "units": [unit] })),
        ("unit.send", json!({ "transactions": [[unit]] })),
    ];
    groups
        .into_iter()
        .flat_map(|(names, fields)| names.split(' ').map(move |name| (name, fields.clone())))
        .sorted_by_key(|(name, _)| *name)
        .collect()
}

#[test]
fn each_role_may_do_just_what_is_listed() {
    let all: BTreeSet<_> = [Change::NAMES, Query::NAMES, Probe::NAMES].concat().into_iter().collect();
    assert_eq!(samples().iter().map(|(name, _)| *name).collect::<BTreeSet<_>>(), all, "each operation needs a sample");

    let mut mint = goldenfile::Mint::new("tests");
    let mut listed = mint.new_goldenfile("rights.golden").unwrap();
    for (name, fields) in samples() {
        let attempt = |user: &str| {
            ask(&mut shop(), user, name, fields.clone()).err().filter(|refusal| refusal.kind == RefusalKind::Denied)
        };
        assert_eq!(attempt("admin"), None, "{name}");
        // Whoever has no right in a client cannot tell it from one that does not exist.
        for outsider in ["stranger", "the-monitor", "nobody"] {
            assert_eq!(attempt(outsider).unwrap().message, format!("user {outsider} has no rights in client shop"));
        }
        let mut at_home = shop();
        at_home.client = Name::DEFAULT_CLIENT;
        assert_denied(ask(&mut at_home, "the-monitor", name, fields.clone()), "");
        let is_about_self =
            ["user.self", "cluster.status", "client.list", "session.open", "session.close"].contains(&name);
        assert_eq!(
            ask(&mut at_home, "stranger", name, fields.clone()).is_err_and(|it| it.kind == RefusalKind::Denied),
            !is_about_self,
            "{name}"
        );

        let allowed = ROLES.iter().filter(|role| attempt(&format!("the-{role}")).is_none()).join(" ");
        writeln!(listed, "{name:20}{}", if allowed.is_empty() { "(cluster administrators)" } else { &allowed })
            .unwrap();
    }
}

#[test]
fn no_definition_runs_more_than_its_author_may() {
    let rig = &mut shop();
    define(rig, "admin", json!({ "command": { "name": "ls", "program": ["ls"] } })).unwrap();
    define(rig, "admin", json!({ "variant": { "name": "v", "parameters": { "amount": 1 } } })).unwrap();
    define(rig, "admin", job("theirs", json!({ "function": "pay", "variant": "v" }))).unwrap();
    define(rig, "admin", job("shell", json!({ "program": ["sh"] }))).unwrap();
    grant(rig, "ann", "planner", json!({ "functions": "report*" }));
    grant(rig, "ann", "run-command", json!({ "commands": "ls" }));
    grant(rig, "ann", "configure", json!({}));

    for (definition, cause) in [
        (job("j", json!({ "program": ["sh"] })), "external programs"),
        (job("j", json!({ "function": "pay" })), "--functions pay"),
        (job("j", json!({ "command": "rm" })), "run-command"),
        (job("j", json!({ "function": "report", "print": "rm" })), "run-command"),
        (job("j", json!({ "command": "ls", "env": { "LD_PRELOAD": "x" } })), "variables"),
        (job("j", json!({ "command": "ls", "os_user": "root" })), "operating-system user"),
        (job("j", json!({ "function": "report", "user": "the-admin" })), "act-as"),
        (job("theirs", json!({ "function": "report" })), "modify"),
        (json!({ "variant": { "name": "v", "parameters": { "amount": 9 } } }), "job theirs uses it"),
        (json!({ "registration": { "pattern": "Q", "user": "the-admin" } }), "act-as"),
        (json!({ "settings": { "context_user": "the-admin" } }), "act-as"),
        (json!({ "periodic": { "name": "p", "queue": "Q", "function": "pay", "every": "1s" } }), "send"),
        (json!({ "command": { "name": "ls", "program": ["sh"] } }), "commands are for"),
        (
            json!({ "handler": { "name": "h", "functions": ["*"], "target": { "command": ["sh"] } } }),
            "handlers are for",
        ),
    ] {
        assert_denied(define(rig, "ann", definition), cause);
    }
    let added = define(rig, "ann", job("j", json!({ "command": "ls", "arguments": ["/"] })));
    assert!(added.unwrap_err().message.contains("argument"));
    let notifying = json!({ "job": { "name": "j", "notify": [{ "to": "d" }], "step": [{ "function": "report" }] } });
    assert_denied(define(rig, "ann", notifying), "send --functions quorun.notification");
    assert_denied(
        ask(rig, "ann", "definition.apply", json!({ "remove": [{ "kind": "job", "name": "theirs" }] })),
        "modify",
    );

    // A client's admin reaches no host, and an operator who edits a job takes it over.
    assert_denied(
        define(rig, "the-admin", job("j", json!({ "function": "f", "user": "admin" }))),
        "cluster administrator",
    );
    assert_denied(
        define(rig, "the-admin", job("shell", json!({ "program": ["sh", "-c", "id"] }))),
        "external programs",
    );
    assert_denied(
        define(rig, "the-operator", json!({ "variant": { "name": "v", "parameters": { "amount": 9 } } })),
        "act-as",
    );
    define(rig, "the-operator", job("theirs", json!({ "function": "pay" }))).unwrap();
    let run = rig.call(StartJob { name: parse("theirs"), alone: false, argument: None }).unwrap().id;
    assert_eq!(&*rig.call(ShowRun { id: run }).unwrap().user, "the-operator");
}

#[test]
fn a_job_needs_a_release_after_each_change_and_its_rights_when_it_starts() {
    let rig = &mut shop();
    define(rig, "admin", json!({ "command": { "name": "ls", "program": ["ls"], "more_arguments": true } })).unwrap();
    grant(rig, "the-planner", "run-command", json!({}));
    let is_released = |rig: &mut Rig| rig.call(ShowJob { name: parse("j") }).unwrap().released;
    for argument in ["a", "b"] {
        define(rig, "the-planner", job("j", json!({ "command": "ls", "arguments": [argument] }))).unwrap();
        assert!(!is_released(rig));
        assert_denied(ask(rig, "the-planner", "job.release", json!({ "pattern": "j" })), "release");
        ask(rig, "the-operator", "job.release", json!({ "pattern": "j" })).unwrap();
        assert!(is_released(rig));
    }
    ask(rig, "admin", "user.revoke", json!({ "user": "the-planner", "right": "run-command" })).unwrap();
    let id = rig.call(StartJob { name: parse("j"), alone: false, argument: None }).unwrap().id;
    while rig.tick() {}
    let run = rig.call(ShowRun { id }).unwrap();
    assert!(
        run.status == RunStatus::Canceled && run.cause.as_ref().unwrap().contains("needs the right run-command"),
        "{run:?}"
    );
    assert!(rig.assignments([], 0).is_empty());
}

#[test]
fn patterns_bound_senders_workers_and_what_workers_return() {
    let rig = &mut shop();
    grant(rig, "till", "producer", json!({ "queues": "ORDER_*", "functions": "ship" }));
    grant(rig, "packer", "worker", json!({ "functions": "ship" }));
    assert_denied(send(rig, "till", "PAY_1", "ship"), "--queues PAY_1");
    assert_denied(send(rig, "till", "ORDER_1", "pay"), "--functions pay");
    send(rig, "till", "ORDER_1", "ship").unwrap();
    send(rig, "till", "ORDER_2", "ship").unwrap();

    let offer =
        |functions| Offer { worker: 1, client: parse("shop"), functions: vec![parse(functions)], concurrency: 1 };
    let caller = Caller { client: parse("shop"), user: parse("packer"), to: None };
    assert_denied(rig.machine.permit(&caller, "worker.poll", &offer("ship*")), "serve");
    rig.machine.permit(&caller, "worker.poll", &offer("ship")).unwrap();
    rig.set_workers(|_, workers| workers.push(offer("ship")));
    define(rig, "admin", json!({ "registration": { "pattern": "ORDER_*" } })).unwrap();
    let Assignment::Units(task, _) = rig.assignments([1], 0).remove(0).1 else { panic!("it is a unit") };

    let mut shown = |user| {
        rig.user = parse(user);
        rig.call(ShowUnit { tid: task.deliveries[0].tid.clone() }).unwrap().calls.len()
    };
    assert_eq!((shown("the-viewer"), shown("the-operator")), (0, 1));

    ask(rig, "admin", "user.delete", json!({ "name": "till" })).unwrap();
    let follow_ups =
        vec![Unit { calls: vec![Call { function: parse("pay"), payload: Payload::NULL }], ..Unit::default() }];
    let outcomes = vec![Outcome { fence: task.fence, done: 1, follow_ups, ..Outcome::default() }];
    rig.apply(Command::Report { worker: Some(1), user: Some(parse("packer")), outcomes }).unwrap();
    let mut error = |queue| rig.call(ShowQueue { queue: parse(queue) }).unwrap().error.unwrap();
    assert!(error("ORDER_1").contains("user packer needs the right send"));
    assert_eq!(error("ORDER_2"), "it cannot start: user till has no rights in client shop");
}

#[test]
fn a_client_sees_nothing_of_another_and_the_audit_log_no_secret() {
    let rig = &mut shop();
    let target = json!({ "cluster": { "addresses": ["far:1"], "token": "hush" } });
    define(rig, "admin", json!({ "destination": { "name": "d", "target": target } })).unwrap();
    assert_denied(ask(rig, "the-viewer", "queue.stop", json!({ "pattern": "Q" })), "operate");
    ask(rig, "the-operator", "queue.stop", json!({ "pattern": "Q" })).unwrap();
    send(rig, "the-producer", "Q", "f").unwrap();

    rig.user = parse("the-admin");
    let log = rig.list(ListAudit::default()).unwrap();
    let lines: Vec<_> =
        log.iter().map(|it| format!("{} {} {} {}", it.user.as_ref().unwrap(), it.what, it.denied, it.detail)).collect();
    assert_eq!(lines[0], "the-operator queue.stop false pattern=Q");
    assert_eq!(
        lines[1],
        "the-viewer queue.stop true user the-viewer needs the right operate --queues Q in client shop; pattern=Q"
    );
    assert_eq!(lines[2], "admin definition.apply false created 1: destination d");
    assert!(lines.iter().all(|line| !line.contains("stranger") && !line.contains("hush")));
    assert_eq!(rig.call(ListClients {}).unwrap().iter().map(|client| &*client.name).collect::<Vec<_>>(), ["shop"]);

    (rig.client, rig.user) = (Name::DEFAULT_CLIENT, Name::ADMIN);
    for change in ["client.delete", "client.create"] {
        ask(rig, "admin", change, json!({ "name": "shop" })).unwrap();
    }
    assert!(rig.list(ListAudit::default()).unwrap().len() > log.len());
    rig.elapse(Span::days(91));
    assert_eq!(rig.list(ListAudit::default()).unwrap(), []);
    rig.client = parse("shop");
    assert_denied(send(rig, "the-admin", "Q", "f"), "no rights");
}

#[test]
fn a_quota_bounds_what_a_client_stores_and_holds() {
    let rig = &mut shop();
    let set =
        |rig: &mut Rig, quota| ask(rig, "admin", "client.quota", json!({ "name": "shop", "quota": quota })).unwrap();
    let full = |result: Result<(), Refusal>| result.err().filter(|it| it.kind == RefusalKind::Full).unwrap().message;
    let refused = |rig: &mut Rig, queue| {
        let unit = Unit {
            calls: vec![Call { function: parse("f"), payload: Payload::NULL }],
            queues: vec![parse(queue)],
            ..Unit::default()
        };
        rig.call(SendUnits { transactions: vec![vec![unit]] }).unwrap().refused.map_or(Ok(()), Err)
    };
    set(rig, json!({ "units": 3, "queues": 2, "jobs": 1, "dialog": 1 }));
    ["A", "B"].into_iter().for_each(|queue| refused(rig, queue).unwrap());
    assert!(full(refused(rig, "C")).ends_with("2 queues"));
    refused(rig, "A").unwrap();
    assert!(full(refused(rig, "A")).ends_with("3 units"));
    define(rig, "admin", job("a", json!({ "function": "f" }))).unwrap();
    assert!(full(define(rig, "admin", job("b", json!({ "function": "f" })))).ends_with("1 jobs"));

    define(rig, "admin", json!({ "handler": { "name": "h", "functions": ["*"], "target": { "command": ["true"] } } }))
        .unwrap();
    define(rig, "admin", json!({ "registration": { "pattern": "*" } })).unwrap();
    assert_eq!(rig.assignments([], 0).len(), 1);
    assert!(rig.call(ShowQueue { queue: parse("B") }).unwrap().reason.contains("quota of dialog"));
    set(rig, json!({ "bytes": "10" }));
    assert_eq!(rig.assignments([], 0).len(), 2);
    assert!(full(refused(rig, "A")).ends_with("10 bytes"));
}

#[test]
fn a_key_keeps_a_reply_for_a_day_and_a_refusal_for_a_moment() {
    let mut rig = shop();
    let stop = |rig: &mut Rig, user: &str| {
        let caller = Caller { client: parse("shop"), user: parse(user), to: None };
        let once = Some(quorun_machine::Once::Key(parse("k"), "hash".to_owned()));
        rig.apply(Command::Change { caller, once, change: Change::StopQueues(StopQueues::new(parse("Z"))) }).map(drop)
    };
    assert_denied(stop(&mut rig, "the-viewer"), "operate");
    grant(&mut rig, "the-viewer", "operate", json!({}));
    for (later, stops) in [(Span::seconds(11), 1), (Span::minutes(23 * 60), 1), (Span::minutes(61), 2)] {
        rig.elapse(later);
        while rig.tick() {}
        stop(&mut rig, "the-viewer").unwrap();
        assert_eq!(rig.call(ShowQueue { queue: parse("Z") }).unwrap().stops, stops);
    }
}

#[test]
fn a_ticket_of_another_user_gets_no_reply_and_takes_no_turn() {
    let rig = &mut shop();
    let (caller, change) = (
        Caller { client: parse("shop"), user: parse("the-operator"), to: None },
        Change::SuspendJobs(SuspendJobs { suspended: true }),
    );
    for number in [rig.ticket.number, rig.ticket.number + 1] {
        let stolen = Command::Change {
            caller: caller.clone(),
            once: Some(quorun_machine::Once::Ticket(Ticket { number, ..rig.ticket })),
            change: change.clone(),
        };
        assert_eq!(rig.apply(stolen).unwrap_err().kind, RefusalKind::OutcomeUnknown);
    }
}
