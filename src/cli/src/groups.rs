//! `quorun group`.

use anyhow::Result;
use quorun_api::{Apply, Definition, DefinitionKind, Group, Name};
use quorun_sdk::Connection;

use crate::definitions;
use crate::output::{Column, Output, joined};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Name a set of nodes
    #[command(
        after_help = "Example:\n  quorun group set heavy n2 n3\n  quorun queue register 'REPORT_*' --group heavy"
    )]
    Set(Group),
    /// List the groups. DEFAULT, which is all nodes, is not among them
    List,
    /// Delete a group that nothing uses
    Delete { name: Name },
}

const COLUMNS: &[Column<Group>] =
    &[("GROUP", |group| group.name.to_string()), ("NODES", |group| joined(&group.nodes, " "))];

impl Verb {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        match self {
            Self::Set(group) => {
                let text = format!("group {} is {}", group.name, joined(&group.nodes, ", "));
                output.say(&quorun.call(Apply::set(Definition::Group(group))).await?, text)
            }
            Self::List => {
                let groups = definitions::list(quorun, DefinitionKind::Group, Definition::try_as_group).await?;
                output.rows(groups, COLUMNS, "No groups, other than DEFAULT, which is all nodes.").await
            }
            Self::Delete { name } => definitions::delete(quorun, output, DefinitionKind::Group.key(name)).await,
        }
    }
}
