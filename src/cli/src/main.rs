//! The `quorun` command. Each noun has a module, with its verbs and how their replies are printed.

mod apply;
mod backups;
mod bench;
mod calendars;
mod clients;
mod cluster;
mod console;
mod definitions;
mod destinations;
mod dev;
mod events;
mod groups;
mod handlers;
mod import;
mod jobs;
mod modes;
mod nodes;
mod output;
mod periodic;
mod queues;
mod runs;
mod schedule;
mod send;
mod serve;
mod steps;
mod top;
mod units;
mod users;

use std::error::Error as _;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use output::Output;
use quorun_api::{Name, Pattern, Refusal, RefusalKind};
use quorun_sdk::{Connection, Profile};

const PATIENCE: Duration = Duration::from_secs(10);

const EXAMPLES: &str = "\
Examples:
  quorun dev
  quorun handler set log --function '*' -- sh -c 'cat >> /tmp/orders.jsonl'
  quorun queue register 'ORDER_*'
  quorun send ship --queue ORDER_17 --data '{\"order\": 17}'
  quorun job submit --wait -- uname -a
  quorun job create backup --cron '30 2 * * *' --tz Europe/Berlin -- /opt/shop/backup

Exit status: 0 done; 1 refused or failed; 2 wrong usage; 3 cluster out of reach, or outcome unknown.";

/// Ordered message queues and batch jobs, on a cluster that needs no database or broker
#[derive(Parser)]
#[command(name = "quorun", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Global options")]
    context: Context,
}

#[derive(clap::Args)]
struct Context {
    /// The cluster's addresses and your token [default: $QUORUN_PROFILE, what `quorun dev` wrote, or
    /// ~/.config/quorun/profile.toml]
    #[arg(long, global = true, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// The client to work in [default: $QUORUN_CLIENT, or default]
    #[arg(long, global = true, value_name = "NAME")]
    client: Option<Name>,
    #[command(flatten)]
    output: Output,
    /// Commands that ask have their own. The others take it too, so that a script can always give it.
    #[arg(long, global = true, hide = true)]
    yes: bool,
}

impl Context {
    fn profile(&self) -> Result<Profile, Refusal> {
        let profile = Profile::find(self.profile.as_deref())?;
        Ok(Profile { client: self.client.clone().or(profile.client), ..profile })
    }

    fn connect(&self) -> Result<Connection, Refusal> {
        Ok(Connection::lazy(self.profile()?)?.with_patience(PATIENCE))
    }
}

#[derive(Subcommand)]
enum Command {
    /// Run a local cluster, with no set-up
    Dev(dev::Dev),
    /// Write the configuration of a new cluster
    Init(serve::Init),
    /// Run one node, in the foreground
    Serve(serve::Serve),
    /// Look at the cluster and its nodes
    #[command(subcommand)]
    Cluster(cluster::Verb),
    /// Add, drain, replace and remove nodes
    #[command(subcommand)]
    Node(nodes::Verb),
    /// Back the cluster up, and begin a new one from a copy
    #[command(subcommand)]
    Backup(backups::Verb),
    /// Say who may do what
    #[command(subcommand)]
    User(users::Verb),
    /// Make and revoke users' tokens
    #[command(subcommand)]
    Token(users::TokenVerb),
    /// Read the audit log and the system log
    #[command(subcommand)]
    Log(users::LogVerb),
    /// Manage clients, the cluster's tenants
    #[command(subcommand)]
    Client(clients::Verb),
    /// Say what runs a function
    #[command(subcommand)]
    Handler(handlers::Verb),
    /// Send a unit, or a file of units
    Send(send::Send),
    /// Register, look at and operate queues
    Queue(Sided<queues::Verb>),
    /// Say where outbound queues send their units
    #[command(subcommand)]
    Destination(Box<destinations::Verb>),
    /// Add a message to a queue again and again
    #[command(subcommand)]
    Periodic(periodic::Verb),
    /// Look at and act on one unit
    Unit(Sided<units::Verb>),
    /// Look at the TID table, confirm TIDs and end holds
    #[command(subcommand)]
    Tid(units::TidVerb),
    /// Stop and start the client's scheduler
    #[command(subcommand)]
    Scheduler(clients::SchedulerVerb),
    /// Name sets of nodes
    #[command(subcommand)]
    Group(groups::Verb),
    /// Print a link that logs you in to the web console, once, within 15 minutes
    Console(console::Console),
    /// Watch the nodes and their work processes
    Top(top::Top),
    /// Define, start, release and suspend jobs
    #[command(subcommand)]
    Job(Box<jobs::Verb>),
    /// Look at and act on the runs of jobs
    #[command(subcommand)]
    Run(runs::Verb),
    /// Define and raise the events that jobs wait for
    #[command(subcommand)]
    Event(events::Verb),
    /// Say which days are working days
    #[command(subcommand)]
    Calendar(calendars::Verb),
    /// Preview a schedule
    #[command(subcommand)]
    Schedule(Box<schedule::Verb>),
    /// Define the external commands that jobs may run
    #[command(subcommand, name = "command")]
    External(steps::CommandVerb),
    /// Store parameters for function steps
    #[command(subcommand)]
    Variant(steps::VariantVerb),
    /// Define and switch operation modes, which set the nodes' work processes
    #[command(subcommand)]
    Mode(modes::Verb),
    /// Set definitions of any kind from a TOML file: all of them or none
    Apply(apply::ApplyFile),
    /// Print the client's definitions, in the form that apply reads
    Export(apply::Export),
    /// Turn another scheduler's file into definitions
    #[command(subcommand)]
    Import(import::Verb),
    /// Measure the cluster, in a client of its own
    Bench(bench::Bench),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    Man { dir: PathBuf },
    #[command(hide = true)]
    BenchWorker { count: u16 },
    #[command(hide = true)]
    Warden { lock: PathBuf },
}

/// A verb that is the same for inbound and outbound queues.
#[derive(clap::Args)]
struct Sided<Verb: Subcommand> {
    /// Work on this destination's outbound queues. For `queue list`, it may be a prefix and *
    #[arg(long, global = true, value_name = "DEST")]
    to: Option<Pattern>,
    #[command(subcommand)]
    verb: Verb,
}

fn side(quorun: Connection, to: Option<Pattern>) -> Result<Connection> {
    let Some(to) = to else { return Ok(quorun) };
    anyhow::ensure!(to.is_exact(), "--to takes a pattern only for `queue list`");
    Ok(quorun.outbound(to.stem().parse()?))
}

impl Cli {
    async fn run(self) -> Result<()> {
        let Self { command, context } = self;
        let output = context.output;
        match command {
            Command::Dev(dev) => dev.run(output).await,
            Command::Init(init) => init.run(output),
            Command::Serve(serve) => serve.run().await,
            Command::Cluster(verb) => verb.run(&context.connect()?, output).await,
            Command::Node(verb) => verb.run(|| context.connect(), output).await,
            Command::Backup(verb) => verb.run(|| context.connect(), output).await,
            Command::User(verb) => verb.run(&context.connect()?, context.profile()?, output).await,
            Command::Token(verb) => verb.run(&context.connect()?, context.profile()?, output).await,
            Command::Log(verb) => verb.run(&context.connect()?, output).await,
            Command::Client(verb) => verb.run(&context.connect()?, output).await,
            Command::Handler(verb) => verb.run(&context.connect()?, output).await,
            Command::Send(send) => send.run(&context.connect()?, output).await,
            Command::Queue(Sided { to: Some(to), verb: queues::Verb::List(list) }) if !to.is_exact() => {
                queues::list_outbound(&context.connect()?, output, to, list).await
            }
            Command::Queue(sided) => sided.verb.run(&side(context.connect()?, sided.to)?, output).await,
            Command::Unit(sided) => sided.verb.run(&side(context.connect()?, sided.to)?, output).await,
            Command::Destination(verb) => verb.run(&context.connect()?, output).await,
            Command::Periodic(verb) => verb.run(&context.connect()?, output).await,
            Command::Tid(verb) => verb.run(&context.connect()?, output).await,
            Command::Scheduler(verb) => verb.run(&context.connect()?, output).await,
            Command::Group(verb) => verb.run(&context.connect()?, output).await,
            Command::Console(console) => console.run(&context.connect()?, &context.profile()?, output).await,
            Command::Top(top) => top.run(&context.connect()?, output).await,
            Command::Job(verb) => verb.run(&context.connect()?, output).await,
            Command::Run(verb) => verb.run(&context.connect()?, output).await,
            Command::Event(verb) => verb.run(&context.connect()?, output).await,
            Command::Calendar(verb) => verb.run(|| context.connect(), output).await,
            Command::Schedule(verb) => verb.run(|| context.connect(), output).await,
            Command::External(verb) => verb.run(&context.connect()?, output).await,
            Command::Variant(verb) => verb.run(&context.connect()?, output).await,
            Command::Mode(verb) => verb.run(&context.connect()?, output).await,
            Command::Apply(apply) => apply.run(|| context.connect(), output).await,
            Command::Export(export) => export.run(&context.connect()?, output).await,
            Command::Import(verb) => verb.run(output),
            Command::Bench(bench) => bench.run(context.profile()?, output).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "quorun", &mut script);
                Ok(io::Write::write_all(&mut io::stdout(), &script)?)
            }
            Command::Man { dir } => {
                Ok(std::fs::create_dir_all(&dir).and_then(|()| clap_mangen::generate_to(Self::command(), dir))?)
            }
            Command::BenchWorker { count } => bench::work(context.profile()?, count).await,
            Command::Warden { lock } => Ok(quorun_node::run_warden(&lock).await?),
        }
    }
}

/// With the system's own, a sixth of a busy node's time goes into allocating. It serves RocksDB too: the system's would keep
/// the largest rows' memory for each of its threads.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // A value over its limit is refused, here as by the cluster. Any other is wrong usage.
        Err(error) => match error.source().and_then(|source| source.downcast_ref::<Refusal>()) {
            Some(refusal) if refusal.kind == RefusalKind::TooLarge => return report(&refusal.clone().into()).into(),
            _ => error.exit(),
        },
    };
    // One thread is quickest: the work is serial, and a change of threads costs more than most steps of it.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let result = runtime.map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(cli.run());
        runtime.shutdown_background();
        result
    });
    result.map_or_else(|error| report(&error), |()| 0).into()
}

/// Prints an error with its next step, and returns the exit status.
fn report(error: &anyhow::Error) -> u8 {
    // The reader has seen enough, as `head` does.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return 0;
    }
    let refusal = error.downcast_ref::<Refusal>();
    eprintln!("error: {}", output::printable(&format!("{error:#}")));
    if let Some(hint) = refusal.and_then(|refusal| refusal.hint.as_ref()) {
        eprintln!("  try: {}", output::printable(hint));
    }
    match refusal.map(|refusal| refusal.kind) {
        Some(RefusalKind::Unavailable | RefusalKind::OutcomeUnknown) => 3,
        _ => 1,
    }
}

#[test]
fn the_arguments_are_consistent() {
    Cli::command().debug_assert();
}
