//! `quorun handler`.

use anyhow::Result;
use quorun_api::{
    Apply, Definition, DefinitionKey, DefinitionKind, Handler, ListDefinitions, Name, Pattern, Target, quoted,
};
use quorun_sdk::Connection;

use crate::output::{Column, Output, joined};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Have a command run some functions. It gets each delivery as JSON on stdin
    #[command(after_help = "Example:\n  quorun handler set shipping --function 'ship*' -- /opt/shop/ship --verbose")]
    Set(Set),
    /// List the handlers. Workers are not among them: they need no definition
    List,
    /// Delete a handler. Units for its functions wait
    Delete { name: Name },
}

#[derive(clap::Args)]
pub struct Set {
    name: Name,
    /// A function's name, or a prefix and *. May be repeated
    #[arg(long = "function", required = true, value_name = "PATTERN")]
    functions: Vec<Pattern>,
    /// The program and its arguments. There is no shell
    #[arg(last = true, required = true)]
    argv: Vec<String>,
}

const COLUMNS: &[Column<Handler>] = &[
    ("HANDLER", |handler| handler.name.to_string()),
    ("FUNCTIONS", |handler| joined(&handler.functions, " ")),
    ("RUNS", |handler| match &handler.target {
        Target::Command(argv) => joined(argv.iter().map(quoted), " "),
    }),
];

async fn list(quorun: &Connection) -> Result<Vec<Handler>> {
    let definitions = quorun.call(ListDefinitions { kind: DefinitionKind::Handler }).await?;
    Ok(definitions.into_iter().filter_map(Definition::try_as_handler).collect())
}

impl Verb {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        match self {
            Self::Set(Set { name, functions, argv }) => {
                let text = format!("handler {name} serves {}", joined(&functions, ", "));
                let handler = Handler { name, functions, target: Target::Command(argv) };
                output.say(&quorun.call(Apply::set(Definition::Handler(handler))).await?, text)
            }
            Self::List => {
                output.rows(list(quorun).await?, COLUMNS, "No handlers. Set one with: quorun handler set").await
            }
            Self::Delete { name } => {
                let text = format!("deleted handler {name}");
                output.say(&quorun.call(Apply::remove(DefinitionKey::Handler(name))).await?, text)
            }
        }
    }
}
