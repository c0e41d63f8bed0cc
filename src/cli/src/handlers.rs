//! `quorun handler`.

use anyhow::{Context, Result, anyhow};
use quorun_api::{
    Applied, Apply, Definition, DefinitionKind, Endpoint, Handler, Name, Pattern, Secret, Target, quoted,
};
use quorun_sdk::Connection;
use serde_json::json;

use crate::definitions;
use crate::output::{Column, Output, joined};

const EXAMPLES: &str = "\
Examples:
  quorun handler set shipping --function 'ship*' -- /opt/shop/ship --verbose
  quorun handler set billing --function invoice --http https://billing.example/units --header 'Authorization: Bearer …'";

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Have a command or an HTTP endpoint run some functions. It gets each delivery as JSON
    #[command(after_help = EXAMPLES)]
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
    /// POST each delivery to this URL
    #[arg(long, value_name = "URL", conflicts_with = "argv")]
    http: Option<String>,
    /// A header to send, which is never shown again. May be repeated
    #[arg(long = "header", value_name = "NAME: VALUE", requires = "http")]
    headers: Vec<String>,
    /// The key that signs requests: whsec_ and base64 [default: the handler's present one, or a new one]
    #[arg(long, requires = "http")]
    secret: Option<String>,
    /// The program and its arguments. There is no shell
    #[arg(last = true, required_unless_present = "http")]
    argv: Vec<String>,
}

const COLUMNS: &[Column<Handler>] = &[
    ("HANDLER", |handler| handler.name.to_string()),
    ("FUNCTIONS", |handler| joined(&handler.functions, " ")),
    ("RUNS", |handler| match &handler.target {
        Target::Command(argv) => joined(argv.iter().map(quoted), " "),
        Target::Http(endpoint) => format!("POST {}", endpoint.url),
    }),
];

async fn list(quorun: &Connection) -> Result<Vec<Handler>> {
    definitions::list(quorun, DefinitionKind::Handler, Definition::try_as_handler).await
}

impl Verb {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        match self {
            Self::Set(set) => set.run(quorun, output).await,
            Self::List => {
                output.rows(list(quorun).await?, COLUMNS, "No handlers. Set one with: quorun handler set").await
            }
            Self::Delete { name } => definitions::delete(quorun, output, DefinitionKind::Handler.key(name)).await,
        }
    }
}

impl Set {
    async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        let Self { name, functions, http, headers, secret, argv } = self;
        let (mut text, mut made) = (format!("handler {name} serves {}", joined(&functions, ", ")), None);
        let target = match http {
            None => Target::Command(argv),
            Some(url) => {
                let has_secret = |known: &Handler| known.name == name && matches!(known.target, Target::Http(_));
                if secret.is_none() && !list(quorun).await?.iter().any(has_secret) {
                    let key = made.insert(new_signing_key()?);
                    text +=
                        &format!("\nIts requests are signed with this secret, which is not shown again:\n  {}", key.0);
                }
                let headers = headers.iter().map(|line| header(line)).collect::<Result<_>>()?;
                Target::Http(Endpoint { url, headers, secret: secret.map(Secret).or(made.clone()) })
            }
        };
        let applied = quorun.call(Apply::set(Definition::Handler(Handler { name, functions, target }))).await?;
        output.say(&json!({ "changed": applied != Applied::default(), "secret": made }), text)
    }
}

/// Not a parser of clap's, whose errors would quote the value.
fn header(line: &str) -> Result<(String, Secret)> {
    let (name, value) = line.split_once(':').context("a header must be given as NAME: VALUE")?;
    Ok((name.trim().to_owned(), Secret(value.trim().to_owned())))
}

fn new_signing_key() -> Result<Secret> {
    let mut key = [0; 32];
    getrandom::fill(&mut key).map_err(|error| anyhow!("the system has no random numbers: {error}"))?;
    Ok(Secret::signing_key(&key))
}
