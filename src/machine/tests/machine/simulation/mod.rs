//! A seeded simulation: random producers, operators, workers and faults, with the promises checked at each step.
//!
//! A failure prints its seed. `QUORUN_SEED=N` runs that one alone, and `QUORUN_SEEDS=N` runs more than the default.

mod model;
mod operators;
mod replica;
mod world;

const STEPS: usize = 1500;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

#[test]
fn the_promises_hold() {
    let seeds = setting("QUORUN_SEED").map_or(0..setting("QUORUN_SEEDS").unwrap_or(12), |seed| seed..seed + 1);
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
