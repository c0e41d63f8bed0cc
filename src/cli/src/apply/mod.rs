//! `quorun apply` and `quorun export`.

pub mod file;

use std::collections::BTreeMap;
use std::io;
use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use file::File;
use futures::{StreamExt, TryStreamExt, stream};
use quorun_api::{Applied, Apply, Definition, DefinitionKind, Job, Name, Refusal, ShowDefinition};
use quorun_sdk::Connection;
use similar::{ChangeTag, TextDiff};

use crate::output::{Output, count, joined};

/// Past this many changes, they are named, and their lines are not shown.
const SHOWN: usize = 200;

const EXAMPLE: &str = r#"Example file:
  set = "shop"

  [[job]]
  name = "backup"
  start = { cron = "30 2 * * *", tz = "Europe/Berlin" }
  step = [{ program = ["/opt/shop/dump"] }, { program = ["/opt/shop/upload"] }]"#;

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct ApplyFile {
    /// In TOML, as `quorun export` writes it. - is stdin
    #[arg(long, short)]
    file: PathBuf,
    /// Check it and show the difference, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also remove what the file's `set` has created, and the file no longer holds
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    confirm: crate::output::Confirm,
}

#[derive(clap::Args)]
pub struct Export {
    /// Only these kinds, such as job or calendar [default: all]
    kinds: Vec<DefinitionKind>,
}

impl ApplyFile {
    pub async fn run(self, connect: impl Fn() -> Result<Connection, Refusal>, output: Output) -> Result<()> {
        let file = File::read(&self.file)?;
        if self.prune && file.set.is_none() {
            bail!(
                Refusal::invalid("--prune needs to know what the file has created")
                    .hint("begin the file with: set = \"NAME\"")
            );
        }
        let quorun = connect()?;
        let mut apply = Apply {
            set: file.definitions.clone(),
            in_set: file.set.clone(),
            prune: self.prune,
            dry_run: true,
            ..Apply::default()
        };
        let mut applied = quorun.call(apply.clone()).await.map_err(|refusal| file.locate(refusal))?;
        let difference = if output.json { String::new() } else { difference(&quorun, &file, &applied).await? };
        if !self.dry_run && applied != Applied::default() {
            if !applied.removed.is_empty() {
                let removed = count(applied.removed.len() as u64, "definition");
                self.confirm
                    .ask_a_person(format!("Remove {removed} that the file no longer holds? --dry-run lists them."))?;
            }
            apply.dry_run = false;
            applied = quorun.call(apply).await.map_err(|refusal| file.locate(refusal))?;
        }
        let (created, changed, removed) = (applied.created.len(), applied.changed.len(), applied.removed.len());
        let same = count((file.definitions.len() - created - changed) as u64, "definition");
        let dry = if self.dry_run { "dry run, so nothing has changed: " } else { "" };
        output.say(
            &applied,
            format!("{difference}{dry}{created} created, {changed} changed, {removed} removed; {same} unchanged"),
        )
    }
}

async fn difference(quorun: &Connection, file: &File, applied: &Applied) -> Result<String> {
    let signed = [('+', &applied.created), ('-', &applied.removed)];
    let mut lines: Vec<_> =
        signed.iter().flat_map(|(sign, keys)| keys.iter().map(move |key| format!("{sign} {key}"))).collect();
    let new: BTreeMap<_, _> = file.definitions.iter().map(|definition| (definition.key(), definition)).collect();
    let old =
        stream::iter(applied.changed.iter().take(SHOWN)).map(|key| quorun.call(ShowDefinition { key: key.clone() }));
    let mut old = old.buffered(16).try_collect::<Vec<_>>().await?.into_iter();
    for key in &applied.changed {
        lines.push(format!("~ {key}"));
        let Some((old, new)) = old.next().zip(new.get(key)) else { continue };
        let (old, new) = (file::write(&old)?, file::write(&(*new).clone().without_secrets())?);
        let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&old, &new);
        let changes = diff
            .iter_all_changes()
            .filter(|change| change.tag() != ChangeTag::Equal && !change.value().trim().is_empty());
        lines.extend(changes.map(|change| format!("    {} {}", change.tag(), change.value().trim_end())));
    }
    Ok(joined(lines.iter().map(|line| format!("{line}\n")), ""))
}

impl Export {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        // What is for all clients is the default client's to export.
        let is_own = |kind: &DefinitionKind| !kind.is_for_all_clients() || *quorun.client() == Name::DEFAULT_CLIENT;
        let kinds = DefinitionKind::ALL
            .iter()
            .filter(|kind| if self.kinds.is_empty() { is_own(kind) } else { self.kinds.contains(kind) });
        let built_in = Definition::from(Job::cleanup());
        let all = stream::iter(kinds)
            .flat_map(|kind| quorun.definitions(*kind))
            .try_filter(|it| std::future::ready(*it != built_in));
        if output.json {
            return output.list(all, &[], "").await;
        }
        let (mut all, mut stdout) = (std::pin::pin!(all), io::BufWriter::new(io::stdout()));
        while let Some(definition) = all.try_next().await? {
            // TOML lets some control characters stand unescaped.
            let text = file::write(&definition)?;
            writeln!(stdout, "{}", if io::stdout().is_terminal() { crate::output::printable(&text) } else { text })?;
        }
        Ok(stdout.flush()?)
    }
}
