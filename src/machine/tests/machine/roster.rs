//! The rules about nodes: draining, leaving, a low disk, an old version, and the start from a copy.

use quorun_api::*;
use quorun_machine::{Command, Plan, Renewal};

use crate::rig::{Rig, parse};

fn three_nodes() -> Rig {
    let mut rig = Rig::new();
    ["n1", "n2", "n3"].map(parse).iter().for_each(|name| rig.start(name, 1, 1));
    let handler =
        Handler { name: parse("h"), functions: vec![Pattern::ALL], target: Target::Command(vec!["true".to_owned()]) };
    let set = vec![Definition::Handler(handler), Definition::Registration(Registration::new(Pattern::ALL))];
    rig.call(Apply { set, ..Apply::default() }).unwrap();
    rig
}

fn unit(queue: &str) -> SendUnits {
    let calls = vec![Call { function: parse("f"), payload: Payload::NULL }];
    SendUnits { transactions: vec![vec![Unit { calls, queues: vec![parse(queue)], ..Unit::default() }]] }
}

fn tell(rig: &mut Rig, node: &str, change: impl FnOnce(&mut Renewal)) {
    change(&mut rig.nodes.get_mut(&parse::<Name>(node)).unwrap().renewal);
    rig.renew(&parse(node));
}

fn holders(rig: &Rig) -> Vec<String> {
    rig.assignments([], 0).into_iter().map(|(holder, _)| holder.node.to_string()).collect()
}

#[test]
fn a_node_leaves_once_its_work_has_ended_and_never_with_the_majority() {
    let mut rig = three_nodes();
    rig.call(unit("A")).unwrap();
    rig.call(RemoveNode { name: parse("n1") }).unwrap();
    rig.call(DrainNode { name: parse("n2"), undo: false }).unwrap();
    ["B", "C"].into_iter().for_each(|queue| _ = rig.call(unit(queue)).unwrap());
    assert_eq!(holders(&rig), ["n1", "n3"]);
    assert_eq!(rig.machine.clients()[0].scheduler.node, Some(parse("n3")));
    assert_eq!(rig.machine.due_plans(), []);

    let outcomes = vec![Outcome { fence: rig.assignments([], 0)[0].1.fence(), done: 1, ..Outcome::default() }];
    rig.apply(Command::Report { worker: None, user: None, outcomes }).unwrap();
    assert_eq!(rig.machine.due_plans(), [(parse("n1"), Plan::Leave)]);
    rig.apply(Command::Settled(parse("n1"), Plan::Leave)).unwrap();
    let late = Renewal { serial: 99, ..rig.nodes.remove(&parse::<Name>("n1")).unwrap().renewal };
    assert_eq!(rig.apply(Command::Renew(late)).unwrap_err().kind, RefusalKind::Denied);

    rig.nodes.get_mut(&parse::<Name>("n2")).unwrap().up = false;
    rig.elapse(Span::seconds(3));
    assert!(rig.call(RemoveNode { name: parse("n3") }).unwrap_err().message.contains("0 of 1 voters"));
    assert_eq!(rig.list(ListSystemLog::default()).unwrap()[0].detail, "n2 is out of contact");
}

#[test]
fn a_low_disk_refuses_new_units_but_not_a_resend_and_an_old_node_holds_new_requests_back() {
    let mut rig = three_nodes();
    let sent = rig.call(unit("A")).unwrap();
    tell(&mut rig, "n2", |node| node.disk_is_low = true);
    rig.ticket.number -= 1;
    assert_eq!(rig.call(unit("A")).unwrap(), sent);
    assert_eq!(rig.call(unit("A")).unwrap_err().kind, RefusalKind::Full);
    tell(&mut rig, "n2", |node| node.voter = false);
    rig.call(unit("A")).unwrap();

    tell(&mut rig, "n2", |node| node.level = LEVEL - 1);
    assert_eq!(rig.call(unit("A")).unwrap_err().message, "node n2 runs a version that does not know this request");
    tell(&mut rig, "n2", |node| node.level = LEVEL);
    rig.call(unit("A")).unwrap();
}

#[test]
fn a_restored_cluster_repeats_no_number_and_runs_nothing_until_it_is_resumed() {
    let mut rig = three_nodes();
    rig.call(unit("A")).unwrap();
    let (now, old) = (rig.wall(), rig.ticket);
    rig.machine.refound(now, Vec::new());
    rig.reopen();
    rig.nodes.clear();
    rig.start(&parse("new"), 2, 2);
    let run = rig.call(SubmitJob { argv: vec!["true".to_owned()], ..SubmitJob::default() }).unwrap().id;
    assert!(run > now.0 * 1000 && rig.ticket.producer != old.producer);
    rig.elapse(Span::minutes(10));
    assert!(holders(&rig).is_empty());

    rig.call(ResumeCluster {}).unwrap();
    assert_eq!(holders(&rig), ["new", "new"]);
    assert!(rig.assignments([], 0).iter().all(|(_, work)| work.fence() > now.0 * 1000));
    assert_eq!(rig.call(ResumeCluster {}).unwrap_err().kind, RefusalKind::Conflict);
}
