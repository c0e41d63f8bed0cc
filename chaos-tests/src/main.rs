//! Runs a cluster under faults, records what producers, handlers and operators saw, and checks that against the
//! promises. It needs root, and stays within namespaces of its own.

mod check;
mod containers;
mod drawing;
mod handlers;
mod history;
mod hosts;
mod nemesis;
mod shell;
mod workload;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result};
use check::Violation;
use clap::Parser;
use history::{History, Recorder};
use nemesis::{Fault, Nemesis, Site};
use quorun_api::Span;
use workload::Workload;

#[derive(Parser)]
pub struct Options {
    /// Chooses the faults, their order and their victims. Timing still differs from run to run [default: random]
    #[arg(long, default_value_t = fastrand::u64(..1_000_000), hide_default_value = true)]
    seed: u64,
    /// Faults are begun for this long [default: until each has been made once]
    #[arg(long)]
    duration: Option<Span>,
    /// Separated by commas [default: all but flood and long-snapshot]
    #[arg(long, value_delimiter = ',')]
    faults: Vec<Fault>,
    #[arg(long, default_value_t = 3)]
    nodes: usize,
    /// Units a second
    #[arg(long, default_value_t = 400)]
    rate: u32,
    /// Run this image with docker/compose.yml, in place of processes
    #[arg(long)]
    image: Option<String>,
    /// Have the nodes make this mistake. The run then passes only if it is caught
    #[arg(long, value_parser = PLANTS.map(|(name, _)| name))]
    plant: Option<String>,
    /// It must be built with debug assertions, for the crash points and the mistakes [default: beside this program]
    #[arg(long)]
    quorun: Option<PathBuf>,
    /// Where a failed run leaves its history, its logs and a drawing
    #[arg(long, default_value = "target/chaos-runs")]
    keep: PathBuf,
}

/// Each with what a violation must say of it.
const PLANTS: [(&str, &str); 6] = [
    ("no-sync", "Illegal"),
    ("no-fence", "was completed"),
    ("no-resend-protection", "stored twice"),
    ("next-unit-early", "was committed as done"),
    ("no-capacity", "steps at once"),
    ("due-twice", "follows one"),
];

const INSIDE: &str = "QUORUN_CHAOS_INSIDE";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [role, folder] if role == "worker" => return handlers::work(folder.as_ref()).await.map(|()| ExitCode::SUCCESS),
        [role, folder] if role == "step" => return handlers::step(folder.as_ref()).map(|()| ExitCode::SUCCESS),
        _ => {}
    }
    let options = Options::parse();
    if std::env::var_os(INSIDE).is_none() {
        // All that it starts and mounts ends with it.
        let mut again = Command::new("unshare");
        again
            .args(["--mount", "--pid", "--fork", "--kill-child", "--mount-proc"])
            .args(options.image.is_none().then_some("--net"));
        return Err(again.arg(std::env::current_exe()?).args(std::env::args_os().skip(1)).env(INSIDE, "1").exec())
            .context("unshare");
    }
    let folder = std::path::absolute(options.keep.join(format!("{}-{:04x}", options.seed, fastrand::u16(..))))?;
    std::fs::create_dir_all(&folder)?;
    println!("seed {}, in {}", options.seed, folder.display());

    let stopped = run(&options, &folder).await.err();
    let history = History::read(&folder)?;
    let mut violations = check::all(&history, &folder, stopped.is_none())?;
    violations.extend(stopped.map(|error| Violation::new("nothing sticks", format!("{error:#}"), history.end(), None)));
    println!("{}", history.summary());
    for Violation { promise, text, .. } in violations.iter().take(20) {
        println!("BROKEN, {promise}: {text}");
    }
    let passes = match PLANTS.iter().find(|(name, _)| Some(*name) == options.plant.as_deref()) {
        Some((_, sign)) => violations.iter().any(|it| it.text.contains(sign)),
        None => violations.is_empty(),
    };
    match violations.first() {
        _ if passes => std::fs::remove_dir_all(&folder)?,
        Some(first) => {
            std::fs::write(folder.join("history.html"), drawing::around(&history, first))?;
            println!(
                "{} violations with seed {}; see {}",
                violations.len(),
                options.seed,
                folder.join("history.html").display()
            );
        }
        None => println!("the planted mistake was not caught, with seed {}", options.seed),
    }
    Ok(if passes { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn run(options: &Options, folder: &Path) -> Result<()> {
    let recorder = Recorder::open(folder, "harness")?;
    let quorun = shell::Quorun::new(
        options.quorun.clone().unwrap_or(std::env::current_exe()?.with_file_name("quorun")),
        folder,
    )?;
    let site: Box<dyn Site> = match &options.image {
        Some(image) => Box::new(containers::Containers::start(image, &quorun)?),
        None => Box::new(hosts::Hosts::start(options, &quorun, recorder.clone())?),
    };
    let workload = Workload::begin(&*site, &quorun, recorder.clone()).await?;
    let nemesis = Nemesis::new(site, quorun, options, recorder.clone(), workload.progress());
    let (duration, stop) = (options.duration.map(Duration::from), workload.stop.clone());
    let faults = tokio::task::spawn_blocking(move || {
        let _ends_the_load = stop.drop_guard();
        nemesis.run(duration)
    });
    let (mut nemesis, ()) = tokio::try_join!(async { faults.await? }, workload.run(options.rate, options.seed))?;
    workload.finish().await?;
    nemesis.finish()
}
