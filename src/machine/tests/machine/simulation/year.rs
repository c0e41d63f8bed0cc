//! A year of schedules and chains, with lost nodes, outages, clock steps, failing steps and meddling operators.

use std::collections::{BTreeMap, VecDeque};
use std::iter;
use std::sync::Arc;

use itertools::Itertools;
use quorun_api::planning::Schedule;
use quorun_api::*;
use quorun_machine::{Assignment, Command, Exit};
use quorun_schedule::Series;
use serde_json::{Value, json};

use super::replica;
use super::world::NODES;
use crate::rig::{Rig, START, parse};

const HOUR: u64 = 3_600_000;
const BACKGROUND: u32 = 2;

/// Time passes by up to two hours a step, so `lost_after` is longer.
const DEFINITIONS: &str = r#"
settings = [{ run_retention = "400d", tz = "America/Santiago" }]
calendar = [{ name = "c", holidays = ["2027-03-26", "2027-03-29", "2027-12-24", "2028-12-25"] }]
event = [{ name = "e" }]
handler = [{ name = "h", functions = ["*"], target.command = ["true"] }]
mode = [{ name = "day", background = 1 }, { name = "night", background = 2, reserved = 1 }]
timetable = [{ switches = { "06:00" = "day", "20:00" = "night" } }]
job = [
  { name = "often", start = { cron = "0 */5 * * *" } },
  { name = "night", catch_up = "all", class = "A", start = { cron = "30 2 * * *", tz = "Europe/Berlin" } },
  { name = "midnight", catch_up = "none", restartable = true, start = { cron = "@daily", calendar = "c", on_closed = "skip" } },
  { name = "interval", overlap = "allow", locks = ["x"], not_after = "9h", start = { every = "13h", window = "04:00-23:00" } },
  { name = "moved", overlap = "queue", node = "n2", start = { every = "3d", time = "07:00", calendar = "c", on_closed = "before" } },
  { name = "month", retries = 2, locks = ["x", "y"], start = { workday = 3, time = "06:00", calendar = "c" } },
  { name = "left", locks = ["y"], timeout = "7h", start.after_job = ["night"] },
  { name = "right", restartable = true, retries = 1, start.after_job = ["night"] },
  { name = "join", start = { after_job = ["left"], after_any = ["right"] } },
  { name = "alarm", start.after_failure = ["join"] },
  { name = "raised", start = { after_event = "e", window = "08:00-18:00" } },
  { name = "evening", start.at_mode = "night" },
]
"#;

struct Year {
    rig: Rig,
    random: fastrand::Rng,
    definitions: Vec<Definition>,
    /// What has been handed out, and is still valid.
    running: BTreeMap<Fence, RunContext>,
    /// Each start of a step, by run and step.
    starts: BTreeMap<(RunId, usize), u32>,
    restarts: BTreeMap<RunId, u32>,
    raised: Vec<RunId>,
}

fn definitions() -> Vec<Definition> {
    let steps = json!([{ "program": ["true"] }, { "function": "f" }, { "program": ["true"], "host": "n3" }]);
    let kinds: BTreeMap<String, Vec<Value>> = toml::from_str(DEFINITIONS).unwrap();
    let read = |(kind, mut fields): (String, Value)| {
        if kind == "job" {
            (fields["step"], fields["lost_after"]) = (steps.clone(), json!("5h"));
        }
        serde_json::from_value(json!({ kind: fields })).unwrap()
    };
    kinds.into_iter().flat_map(|(kind, all)| iter::repeat(kind).zip(all)).map(read).collect()
}

pub fn simulate(seed: u64) {
    let (running, starts, restarts, raised) = Default::default();
    let mut year = Year {
        rig: Rig::new(),
        random: fastrand::Rng::with_seed(seed),
        definitions: definitions(),
        running,
        starts,
        restarts,
        raised,
    };
    NODES.iter().for_each(|node| year.rig.start(&parse(node), 4, BACKGROUND));
    year.apply();
    while year.rig.now < 365 * 24 * HOUR {
        year.step();
    }
    year.heal();
    year.account();
    replica::replay_on_rocksdb(&mut year.rig, seed);
}

impl Year {
    fn apply(&mut self) -> Applied {
        self.rig.call(Apply { set: self.definitions.clone(), ..Apply::default() }).unwrap()
    }

    fn jobs(&self) -> Vec<Arc<Job>> {
        self.definitions.iter().cloned().filter_map(Definition::try_as_job).collect()
    }

    fn step(&mut self) {
        let node: Name = parse(NODES[self.random.usize(..3)]);
        match self.random.u32(..1000) {
            0..8 => self.rig.nodes.get_mut(&node).unwrap().up = false,
            8..120 => self.rig.nodes.get_mut(&node).unwrap().up = true,
            120..128 => self.rig.start(&node, 4, BACKGROUND),
            // An election, or the whole cluster is down for days.
            128..140 => (self.rig.term, self.rig.now) = (self.rig.term + 1, self.rig.now + self.random.u64(..3000)),
            140..143 => {
                (self.rig.term, self.rig.now) = (self.rig.term + 1, self.rig.now + self.random.u64(..100 * HOUR))
            }
            143..165 => self.rig.wall_offset = self.random.i64(-6 * HOUR as i64..6 * HOUR as i64),
            165..185 => assert_eq!(self.apply(), Applied::default()),
            185..190 => self.rig.call(SuspendJobs { suspended: true }).unwrap(),
            190..260 => self.rig.call(SuspendJobs { suspended: false }).unwrap(),
            260..290 => self
                .raised
                .extend(self.rig.call(RaiseEvent { name: parse("e"), argument: None, key: None }).unwrap().runs),
            290..350 => self.meddle(),
            350..400 => {
                // A tick that is proposed twice, or late.
                let ticks =
                    self.rig.log.iter().rev().take(40).filter(|(_, command)| matches!(command, Command::Tick(_)));
                let old = self.random.choice(ticks.map(|(_, tick)| tick.clone()).collect_vec());
                old.into_iter().for_each(|tick| drop(self.rig.apply(tick)));
            }
            400..420 => self.rig.reopen(),
            _ => {}
        }
        // Half of the time the scheduler is punctual.
        let timers = self.rig.nodes.keys().flat_map(|node| self.rig.machine.agenda(node)).map(|(due, ..)| due.0);
        let passed = timers.filter(|_| self.random.bool()).fold(2 * HOUR, u64::min).min(self.random.u64(..3 * HOUR));
        self.pass(passed, 20);
    }

    /// One in `failing` steps fails, and some stay running.
    fn pass(&mut self, time: u64, failing: u32) {
        self.rig.now += time;
        self.rig.set_workers(|_, _| {});
        for _ in 0..self.random.usize(1..8) {
            self.rig.tick();
            for (holder, work) in self.observe() {
                if self.rig.nodes[&holder.node].up && self.random.u32(..4) > 0 {
                    let fails = self.random.u32(..failing) == 0;
                    self.finish(&work, fails);
                }
            }
        }
    }

    fn finish(&mut self, work: &Assignment, fails: bool) {
        let fence = work.fence();
        let command = match work {
            Assignment::Program(_) => Command::EndStep { fence, exit: Exit::Code(fails.into()) },
            Assignment::Units(task, _) if self.random.u32(..4) == 0 => {
                return drop(self.rig.call(StartTasks {
                    fence,
                    calls: vec![task.deliveries[0].calls[0].clone(); 3],
                    group: None,
                }));
            }
            Assignment::Units(..) => Command::Report {
                user: None,
                worker: None,
                outcomes: vec![Outcome { fence, done: (!fails).into(), ..Outcome::default() }],
            },
        };
        self.rig.apply(command).unwrap();
        self.observe();
    }

    fn meddle(&mut self) {
        let status = Some(
            [RunStatus::Canceled, RunStatus::Canceled, RunStatus::Active, RunStatus::Ready][self.random.usize(..4)],
        );
        let recent = self.rig.call(ListRuns { status, newest_first: true, ..ListRuns::default() }).unwrap().rows;
        let Some(id) = self.random.choice(recent.iter().take(3)).map(|run| run.id) else { return };
        self.rig.call(ExplainRun { id }).unwrap();
        assert!(self.rig.call(ShowChain { id }).unwrap().iter().any(|run| run.id == id));
        if self.random.bool() && self.rig.call(RestartRun { id, from: None, current: false }).is_ok() {
            *self.restarts.entry(id).or_default() += 1;
        } else if self.rig.call(AcceptRun { id, reason: "fine".to_owned() }).is_err() {
            self.rig.call(CancelRun { id }).unwrap();
        }
    }

    /// Checks one owner, the locks, the overlap policy and capacity, and that no step starts more often than it may.
    fn observe(&mut self) -> Vec<(quorun_machine::Holder, Assignment)> {
        let held = self.rig.assignments([], 0);
        let context = |work: &Assignment| match work {
            Assignment::Program(program) => program.run.clone(),
            Assignment::Units(task, _) => *task.deliveries[0].run.clone().unwrap(),
        };
        let running: BTreeMap<_, _> = held.iter().map(|(_, work)| (work.fence(), context(work))).collect();
        if running.keys().all(|fence| self.running.contains_key(fence)) {
            return held;
        }
        let jobs = self.jobs();
        let job = |run: &RunContext| jobs.iter().find(|job| job.name == run.job).unwrap();
        for (_, run) in running.iter().filter(|(fence, run)| !self.running.contains_key(fence) && run.task.is_none()) {
            let starts = self.starts.entry((run.id, run.step)).or_default();
            *starts += 1;
            let allowed = (1 + job(run).retries) * (1 + self.restarts.get(&run.id).unwrap_or(&0));
            assert!(*starts <= allowed || job(run).restartable, "step {} of run {} starts again", run.step, run.id);
        }
        for (one, other) in running.values().tuple_combinations() {
            if one.id == other.id {
                assert_eq!((one.fence, one.step), (other.fence, other.step), "one owner: run {}", one.id);
                assert!(one.task != other.task, "one owner: run {}", one.id);
            } else {
                assert!(
                    job(one).locks.iter().all(|lock| !job(other).locks.contains(lock)),
                    "runs {} and {} share a lock",
                    one.id,
                    other.id
                );
                assert!(
                    one.job != other.job || job(one).overlap() == Overlap::Allow,
                    "runs {} and {} overlap",
                    one.id,
                    other.id
                );
            }
        }
        for node in self.rig.nodes.keys().map(|node| self.rig.machine.node_info(node, "")) {
            assert!(node.background.busy <= BACKGROUND && node.dialog.busy <= 3, "capacity: {}", node.name);
        }
        self.running = running;
        held
    }

    /// Nothing sticks: with all nodes back, every run that is due ends.
    fn heal(&mut self) {
        self.rig.nodes.values_mut().for_each(|node| node.up = true);
        self.rig.call(SuspendJobs { suspended: false }).unwrap();
        self.rig.wall_offset = 6 * HOUR as i64;
        let is_idle = |year: &mut Self| {
            let client = year.rig.machine.clients().remove(0);
            let has_ended = |id: &RunId| year.rig.call(ShowRun { id: *id }).unwrap().status.has_ended();
            client.runs_ready + client.runs_active == 0 && year.raised.iter().all(has_ended) && !year.rig.tick()
        };
        let healed = (0..2000).any(|_| {
            self.pass(HOUR / 10, u32::MAX);
            is_idle(self)
        });
        assert!(
            healed,
            "a run is stuck: {:?}",
            self.rig.list(ListRuns { status: Some(RunStatus::Ready), ..ListRuns::default() })
        );
    }

    /// Each due time of the year is in exactly one run or one record of skips.
    fn account(&mut self) {
        let calendar = self.definitions.iter().cloned().find_map(Definition::try_as_calendar).map(Arc::new);
        for job in self.jobs().into_iter().filter(|job| job.start.is_timed()) {
            let zone = job.start.tz.clone().unwrap_or(parse("America/Santiago"));
            let series =
                Series::new(&Schedule { start: job.start.clone(), zone, calendar: calendar.clone(), anchor: START })
                    .unwrap();
            let times = iter::successors(Some(START), |after| Some(series.next(*after).unwrap()?.time)).skip(1);
            let mut times = times.take_while(|time| *time <= self.rig.wall()).collect::<VecDeque<_>>();
            let runs = self.rig.list(ListRuns { job: Some(job.name.clone()), ..ListRuns::default() }).unwrap();
            assert!(
                times.len() >= 12 && runs.iter().any(|run| run.status == RunStatus::Finished),
                "{} did little",
                job.name
            );
            for run in runs.iter().filter(|run| run.status.has_ended()) {
                assert_eq!(run.due, times.front().copied(), "run {} of {}", run.id, job.name);
                times.drain(..run.missed.unwrap_or(1) as usize);
            }
            assert_eq!(times, [], "{} has lost due times", job.name);
        }

        // Each end of `night` has started one run of each successor, with its due time.
        let mut dues = |job: &str| {
            let runs = self.rig.list(ListRuns { job: Some(parse(job)), ..ListRuns::default() }).unwrap();
            runs.into_iter()
                .filter(|run| matches!(run.status, RunStatus::Finished | RunStatus::Canceled))
                .map(|run| run.due)
                .sorted()
                .collect_vec()
        };
        let night = dues("night");
        assert_eq!((&dues("left"), &dues("right")), (&night, &night));
        assert!(dues("join").len() > night.len() / 2 && dues("evening").len() > 200 && !dues("alarm").is_empty());
    }
}
