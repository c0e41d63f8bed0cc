//! `quorun command` and `quorun variant`: what jobs' steps refer to by name.

use anyhow::Result;
use quorun_api::{Definition, DefinitionKind, ExternalCommand, Name, Variant, quoted};
use quorun_sdk::Connection;

use crate::definitions;
use crate::output::{Column, Output, brief, joined};

#[derive(clap::Subcommand)]
pub enum CommandVerb {
    /// Let jobs run a program by this name. Its forms for other operating systems stay
    #[command(
        after_help = "Example:\n  quorun command set dump --more-arguments -- /usr/bin/pg_dump --format=custom\n  quorun job create backup --cron @daily --command dump -- shop"
    )]
    Set {
        name: Name,
        /// Only for nodes that have this `os` in their configuration [default: any]
        #[arg(long)]
        os: Option<Name>,
        /// Let a step add arguments
        #[arg(long)]
        more_arguments: bool,
        /// The program and its fixed arguments. There is no shell
        #[arg(last = true, required = true)]
        argv: Vec<String>,
    },
    /// List the external commands
    List,
    /// Delete a command that no job uses
    Delete { name: Name },
}

#[derive(clap::Subcommand)]
pub enum VariantVerb {
    /// Store parameters under a name
    #[command(
        after_help = "Example:\n  quorun variant set daily '{\"day\": \"${previous_workday}\", \"plant\": 1000}'"
    )]
    Set(Variant),
    /// List the variants
    List,
    /// Delete a variant that no job uses
    Delete { name: Name },
}

const COMMANDS: &[Column<ExternalCommand>] = &[
    ("COMMAND", |command| command.name.to_string()),
    ("MORE ARGUMENTS", |command| if command.more_arguments { "yes" } else { "no" }.to_owned()),
    ("RUNS", |command| {
        let line = |argv: &[String]| joined(argv.iter().map(quoted), " ");
        let own = command.os.iter().map(|(os, argv)| format!("on {os}: {}", line(argv)));
        joined((!command.program.is_empty()).then(|| line(&command.program)).into_iter().chain(own), "; ")
    }),
];

const VARIANTS: &[Column<Variant>] = &[
    ("VARIANT", |variant| variant.name.to_string()),
    ("PARAMETERS", |variant| brief(&variant.parameters.to_string())),
];

impl CommandVerb {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        const KIND: DefinitionKind = DefinitionKind::Command;
        match self {
            Self::Set { name, os, more_arguments, argv } => {
                let known = definitions::find(quorun, KIND.key(&name), Definition::try_as_command).await?;
                let (program, systems) = known.map(|known| (known.program, known.os)).unwrap_or_default();
                let mut command = ExternalCommand { name, program, more_arguments, os: systems };
                match os.filter(|os| !os.eq_ignore_ascii_case("any")) {
                    Some(os) => drop(command.os.insert(os, argv)),
                    None => command.program = argv,
                }
                definitions::set(quorun, output, Definition::Command(command)).await
            }
            Self::List => {
                let commands = definitions::list(quorun, KIND, Definition::try_as_command).await?;
                output.rows(commands, COMMANDS, "No commands. Add one with: quorun command set").await
            }
            Self::Delete { name } => definitions::delete(quorun, output, KIND.key(name)).await,
        }
    }
}

impl VariantVerb {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        const KIND: DefinitionKind = DefinitionKind::Variant;
        match self {
            Self::Set(variant) => definitions::set(quorun, output, Definition::Variant(variant)).await,
            Self::List => {
                let variants = definitions::list(quorun, KIND, Definition::try_as_variant).await?;
                output.rows(variants, VARIANTS, "No variants. Add one with: quorun variant set").await
            }
            Self::Delete { name } => definitions::delete(quorun, output, KIND.key(name)).await,
        }
    }
}
