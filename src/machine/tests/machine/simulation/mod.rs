//! A seeded simulation: random producers, operators, workers and faults, with the promises checked at each step.
//!
//! A failure prints its seed. `QUORUN_SEED=N` runs that one alone, and `QUORUN_SEEDS=N` runs more than the default.

mod model;
mod operators;
pub mod replica;
mod world;
mod year;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

fn seeds(default: u64) -> std::ops::Range<u64> {
    let first = setting("QUORUN_SEED");
    let count = setting("QUORUN_SEEDS").or(first.map(|_| 1)).unwrap_or(default);
    first.unwrap_or(0)..first.unwrap_or(0) + count
}

#[test]
fn a_year_of_jobs_accounts_for_every_due_time() {
    for seed in seeds(1) {
        std::panic::catch_unwind(|| year::simulate(seed)).unwrap_or_else(|_| panic!("replay with QUORUN_SEED={seed}"));
    }
}

#[test]
fn the_promises_hold() {
    let (seeds, steps) = (seeds(12), setting("QUORUN_STEPS").unwrap_or(1500));
    let mut completed = 0;
    for seed in seeds.clone() {
        let simulate = || {
            let mut world = world::World::new(seed);
            (0..steps).for_each(|_| world.step());
            world.heal_and_drain();
            replica::replay_on_rocksdb(&mut world.rig, seed);
            world.model.completed
        };
        completed += std::panic::catch_unwind(simulate)
            .unwrap_or_else(|_| panic!("replay with QUORUN_SEED={seed} QUORUN_STEPS={steps}"));
    }
    assert!(completed > steps as usize / 15 * seeds.count(), "only {completed} units were done, so little was checked");
}
