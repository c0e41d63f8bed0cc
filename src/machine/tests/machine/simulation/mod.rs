//! A seeded simulation: random producers, operators, workers and faults, with the promises checked at each step.
//!
//! A failure prints its seed. `QUORUN_SEED=N` runs that one alone, and `QUORUN_SEEDS=N` runs more than the default.

mod model;
mod operators;
mod replica;
mod world;
mod year;

const STEPS: usize = 1500;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

fn seeds(default: u64) -> std::ops::Range<u64> {
    setting("QUORUN_SEED").map_or(0..setting("QUORUN_SEEDS").unwrap_or(default), |seed| seed..seed + 1)
}

#[test]
fn a_year_of_jobs_accounts_for_every_due_time() {
    for seed in seeds(1) {
        std::panic::catch_unwind(|| year::simulate(seed)).unwrap_or_else(|_| panic!("replay with QUORUN_SEED={seed}"));
    }
}

#[test]
fn the_promises_hold() {
    let seeds = seeds(12);
    let mut completed = 0;
    for seed in seeds.clone() {
        let simulate = || {
            let mut world = world::World::new(seed);
            (0..STEPS).for_each(|_| world.step());
            world.heal_and_drain();
            replica::replay_on_rocksdb(&mut world.rig, seed);
            world.model.completed
        };
        completed += std::panic::catch_unwind(simulate).unwrap_or_else(|_| panic!("replay with QUORUN_SEED={seed}"));
    }
    assert!(completed > 100 * seeds.count(), "only {completed} units were done, so little was checked");
}
