//! `quorun import crontab`.

mod crontab;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use crontab::{Entry, Line};
use quorun_api::{CatchUp, Definition, Job, Name, Notify, Occasion, Overlap, Refusal, Start, Step, Time};
use quorun_sdk::secrets::digest;
use serde_json::json;

use crate::output::{self, Output, count, printable};

const EXAMPLE: &str = "\
Example:
  crontab -l | quorun import crontab - --tz Europe/Berlin --node a > jobs.toml
  quorun apply -f jobs.toml
  crontab -e    # remove the lines that were carried over
  quorun job release 'cron-*'";

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Print a crontab as unreleased jobs, for apply. It needs no cluster
    #[command(after_help = EXAMPLE)]
    Crontab(Crontab),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("place").required(true))]
pub struct Crontab {
    /// - is stdin
    file: PathBuf,
    /// The time zone of the host that cron runs on, such as Europe/Berlin
    #[arg(long, value_name = "ZONE")]
    tz: Name,
    /// Run the jobs on this node
    #[arg(long, group = "place")]
    node: Option<Name>,
    /// On these nodes
    #[arg(long, group = "place")]
    group: Option<Name>,
    /// On any node, since all have the same programs and files
    #[arg(long, group = "place")]
    anywhere: bool,
    /// It has a column for the user, as /etc/crontab and the files in /etc/cron.d do
    #[arg(long)]
    system: bool,
    /// Whose crontab it is [default: the node's user for child processes]
    #[arg(long, value_name = "USER", conflicts_with = "system")]
    os_user: Option<String>,
    /// What the jobs' names start with
    #[arg(long, value_name = "TEXT", default_value = "cron-")]
    prefix: String,
    /// The SMTP destination for what MAILTO asks for
    #[arg(long, value_name = "DEST")]
    mail: Option<Name>,
}

impl Verb {
    pub fn run(self, output: Output) -> Result<()> {
        let Self::Crontab(import) = self;
        quorun_schedule::Zone::named(&import.tz)?;
        let text = quorun_sdk::settings::read_text(&import.file)?;
        let (jobs, left) = import.convert(&text);
        let notes: Vec<_> = left
            .iter()
            .map(|(number, _, why)| format!("{}, line {number}, is not carried over: {why}", import.file.display()))
            .collect();
        notes.iter().for_each(output::note);
        let users: BTreeSet<_> = jobs.iter().flat_map(|job| &job.steps[0].os_user).collect();
        if !users.is_empty() {
            output::note(format!("the nodes need these in their os_users: {}", output::joined(users, ", ")));
        }
        output::note(format!(
            "{}, unreleased, and {} left out: release the jobs once cron no longer runs them",
            count(jobs.len() as u64, "job"),
            count(left.len() as u64, "line")
        ));
        if output.json {
            return output.say(&json!({ "jobs": jobs, "left": notes }), "");
        }
        let comments = notes.iter().zip(&left).flat_map(|(note, (_, line, _))| [note, *line]);
        let comments = comments.map(|text| Ok(format!("# {}\n", printable(text).replace('\n', " "))));
        let tables =
            jobs.into_iter().map(|job| crate::apply::file::write(&job.into()).map(|table| format!("\n{table}")));
        Ok(std::io::stdout().write_all(comments.chain(tables).collect::<Result<String>>()?.trim_start().as_bytes())?)
    }
}

impl Crontab {
    /// The jobs, and each line that is left, with its number and the reason.
    fn convert<'a>(&self, text: &'a str) -> (Vec<Job>, Vec<(usize, &'a str, String)>) {
        let (mut jobs, mut left, mut seen) = (Vec::new(), Vec::new(), BTreeMap::new());
        let mut variables = BTreeMap::from([("SHELL", "/bin/sh"), ("PATH", "/usr/bin:/bin")]);
        for (number, line) in (1..).zip(text.lines()) {
            let carried = crontab::parse(line, self.system).and_then(|line| match line {
                Line::Blank | Line::Variable("LOGNAME", _) => Ok(()),
                Line::Variable(name, value) => {
                    variables.insert(name, value);
                    self.recipients(value)
                        .map(drop)
                        .or_else(|problem| if name == "MAILTO" { Err(problem) } else { Ok(()) })
                }
                Line::Entry(entry) => {
                    let entry = Entry { user: entry.user.or(self.os_user.as_deref()), ..entry };
                    let name = name(&entry, self.node.as_ref().or(self.group.as_ref()));
                    let twin = *seen.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
                    let name =
                        format!("{}{name}{}", self.prefix, if twin > 1 { format!("-{twin}") } else { String::new() });
                    self.job(name.parse()?, entry, variables.clone()).map(|job| jobs.push(job))
                }
            });
            left.extend(carried.err().map(|problem| (number, line, problem.message)));
        }
        (jobs, left)
    }

    fn recipients(&self, mailto: &str) -> Result<Option<Notify>, Refusal> {
        let addresses: Vec<_> =
            mailto.split([',', ' ']).filter(|address| !address.is_empty()).map(str::to_owned).collect();
        if addresses.is_empty() {
            return Ok(None);
        }
        addresses
            .iter()
            .try_for_each(|address| quorun_api::check_mail_address(address))
            .map_err(|problem| problem.about("output stays in the runs' logs"))?;
        let to =
            self.mail.clone().ok_or_else(|| Refusal::invalid("give --mail DEST, or output stays in the runs' logs"))?;
        Ok(Some(Notify { to, addresses, on: Vec::new() }))
    }

    fn job(&self, name: Name, entry: Entry, mut variables: BTreeMap<&str, &str>) -> Result<Job, Refusal> {
        let mail = variables.get("MAILTO").and_then(|mailto| self.recipients(mailto).ok()?);
        let mut program = vec![variables["SHELL"].to_owned(), "-c".to_owned(), entry.command];
        // A step has no input, and only its stdout is mailed.
        if entry.input.is_some() || mail.is_some() {
            let script = format!(r#"printf %s "$0" | "$@"{}"#, if mail.is_some() { " 2>&1" } else { "" });
            program.splice(..0, ["/bin/sh".to_owned(), "-c".to_owned(), script, entry.input.unwrap_or_default()]);
        }
        let tz = variables.remove("CRON_TZ").filter(|zone| !zone.is_empty()).map_or(Ok(self.tz.clone()), str::parse)?;
        let step = Step {
            folder: Some(variables.get("HOME").unwrap_or(&"~").to_string()),
            env: variables.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            os_user: entry.user.map(str::parse).transpose()?,
            mail: mail.clone(),
            ..Step::program(program)
        };
        let job = Job {
            unreleased: true,
            node: self.node.clone(),
            group: self.group.clone(),
            overlap: Some(Overlap::Allow),
            catch_up: CatchUp::None,
            notify: mail.into_iter().map(|mail| Notify { on: vec![Occasion::Failure], ..mail }).collect(),
            start: Start { cron: Some(entry.times), tz: Some(tz), ..Start::default() },
            ..Job::new(name, vec![step])
        };
        quorun_schedule::check(&Definition::from(job.clone()), Time::now()).map(|()| job)
    }
}

/// It follows from the line and its place alone, so it stays when other lines come and go.
fn name(Entry { times, user, command, input }: &Entry, place: Option<&Name>) -> String {
    let is_guard = |part: &str| {
        ["cd", "test", "[", "if", "command"]
            .contains(&part.split([' ', '\t', '{']).find(|word| !word.is_empty()).unwrap_or("["))
    };
    let parts = command.split([';', '|', '&']).filter(|part| !is_guard(part));
    let words = parts.flat_map(|part| part.split([' ', '\t', '(', ')'])).filter(|word| !word.contains(['=', '>']));
    let programs = words.filter_map(|word| word.trim_matches(['"', '\'']).rsplit('/').next());
    let is_telling =
        |word: &&str| word.starts_with(char::is_alphabetic) && !["then", "nice", "flock", "exec"].contains(word);
    let program: String = { programs }
        .find(is_telling)
        .unwrap_or("job")
        .chars()
        .filter(|c| c.is_alphanumeric() || "-_.".contains(*c))
        .take(40)
        .collect();
    format!("{program}-{:.6}", digest(&json!([times, user, command.trim_end(), input, place]).to_string()))
}
