//! `quorun handler`.

use anyhow::{Context, Result, anyhow};
use quorun_api::{Applied, Apply, Definition, DefinitionKind, Endpoint, Handler, Name, Pattern, Secret, Target};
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
    Delete {
        name: Name,
        #[command(flatten)]
        confirm: crate::output::Confirm,
    },
}

#[derive(clap::Args)]
pub struct Set {
    name: Name,
    /// A function's name, or a prefix and *. May be repeated
    #[arg(long = "function", required = true, value_name = "PATTERN")]
    functions: Vec<Pattern>,
    #[command(flatten)]
    http: Http,
    /// The program and its arguments. There is no shell
    #[arg(last = true, required_unless_present = "http", conflicts_with = "http")]
    argv: Vec<String>,
}

#[derive(clap::Args)]
pub struct Http {
    /// POST each delivery to this URL
    #[arg(long, value_name = "URL")]
    http: Option<String>,
    /// A header to send, which is never shown again. May be repeated
    #[arg(long = "header", value_name = "NAME: VALUE", requires = "http")]
    headers: Vec<String>,
    /// The key that signs requests: whsec_ and base64 [default: the present one, or a new one]
    #[arg(long, requires = "http")]
    secret: Option<String>,
}

const COLUMNS: &[Column<Handler>] = &[
    ("HANDLER", |handler| handler.name.to_string()),
    ("FUNCTIONS", |handler| joined(&handler.functions, " ")),
    ("RUNS", |handler| handler.target.to_string()),
];

impl Verb {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        match self {
            Self::Set(set) => set.run(quorun, output).await,
            Self::List => {
                let handlers = definitions::list(quorun, DefinitionKind::Handler, Definition::try_as_handler).await?;
                output.rows(handlers, COLUMNS, "No handlers. Set one with: quorun handler set").await
            }
            Self::Delete { name, confirm } => {
                confirm.ask_a_person(format!("Delete handler {name}, with any secret that it has?"))?;
                definitions::delete(quorun, output, DefinitionKind::Handler.key(name)).await
            }
        }
    }
}

impl Set {
    async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        let Self { name, functions, http, argv } = self;
        let text = format!("handler {name} serves {}", joined(&functions, ", "));
        let target = http.target()?.unwrap_or(Target::Command(argv));
        set_with_secret(quorun, output, Definition::Handler(Handler { name, functions, target }), text).await
    }
}

impl Http {
    pub fn target(self) -> Result<Option<Target>> {
        let (headers, secret) =
            (self.headers.iter().map(|line| header(line)).collect::<Result<_>>()?, self.secret.map(Secret));
        Ok(self.http.map(|url| Target::Http(Endpoint { url, headers, secret })))
    }
}

/// A new endpoint that is given no signing key gets one, which is shown this once.
pub async fn set_with_secret(
    quorun: &Connection,
    output: Output,
    mut definition: Definition,
    mut text: String,
) -> Result<()> {
    let (mut known, mut made) = (definitions::find(quorun, definition.key(), Some).await?, None);
    if let Some(Target::Http(Endpoint { secret: secret @ None, .. })) = definition.target()
        && !matches!(known.as_mut().and_then(Definition::target), Some(Target::Http(_)))
    {
        let key = made.insert(secret.insert(new_signing_key()?).clone());
        text += &format!("\nIts requests are signed with this secret, which is not shown again:\n  {}", key.0);
    }
    let applied = quorun.call(Apply::set(definition)).await?;
    output.say(&json!({ "changed": applied != Applied::default(), "secret": made }), text)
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
