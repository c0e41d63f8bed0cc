//! What a job's step runs.

use std::collections::BTreeMap;

use crate::Notify;
use crate::keyword::as_text;

/// Bytes. As text it is `512MiB` or `2GB`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

as_text!(Size);

impl std::str::FromStr for Size {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let size = text.parse::<bytesize::ByteSize>().map(|size| Self(size.as_u64()));
        size.map_err(|_| Refusal::invalid(format!("{text:?} is not a size, such as 512MiB or 2GB")))
    }
}

/// Exactly, which the library's form is not.
impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1_000_000, "MB")];
        let (size, unit) = units.into_iter().find(|(size, _)| self.0.is_multiple_of(*size)).unwrap_or((1, "B"));
        write!(f, "{}{unit}", self.0 / size)
    }
}
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::encoding::is_default;
use crate::keyword::keywords;
use crate::{Name, Parameters, Refusal, check_arguments, check_argv, limits, quoted};

keywords!("lowercase" LogSource {
    Scheduler,
    /// What a function step logs.
    Step,
    /// The step's spool.
    Stdout,
    Stderr,
});

/// A function, an external command or an external program.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct Step {
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
    /// Have a handler or a worker run this function
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function: Option<Name>,
    /// With these stored parameters
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<Name>,
    /// Or with these, a JSON object
    #[cfg_attr(feature = "clap", arg(long, value_name = "JSON"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parameters: Option<Parameters>,
    /// Run this external command
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<Name>,
    /// Added to the command's own.
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub arguments: Vec<String>,
    /// The program and its arguments, or with --command, arguments to add. There is no shell
    #[schemars(description = "The program and its arguments. There is no shell")]
    #[cfg_attr(feature = "clap", arg(last = true, value_name = "ARGV"))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub program: Vec<String>,
    /// The user whose rights it runs with [default: the job's owner]
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<Name>,
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, String>,
    /// The folder that it runs in, or ~ for its HOME [default: the node's]
    #[cfg_attr(feature = "clap", arg(long, value_name = "PATH"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    /// The most address space for each of its processes, such as 2GiB
    #[cfg_attr(feature = "clap", arg(long, value_name = "SIZE"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Size>,
    /// The operating-system user to run as, from the node's os_users
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub os_user: Option<Name>,
    /// The node that runs this step, in place of the run's
    #[cfg_attr(feature = "clap", arg(long, value_name = "NODE"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Name>,
    /// Only start it, and keep no output
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub asynchronous: bool,
    /// Do not keep its stdout, or its stderr. May be repeated
    #[cfg_attr(feature = "clap", arg(long, value_name = "STREAM"))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub discard: Vec<LogSource>,
    /// Hand its spool to this external command, on stdin
    #[cfg_attr(feature = "clap", arg(long, value_name = "COMMAND"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub print: Option<Name>,
    /// Mail its spool through this destination, to these addresses
    #[cfg_attr(feature = "clap", arg(long, value_name = "DEST:ADDRESS,…"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mail: Option<Notify>,
    /// Exempt the run, with its spool, from clean-up
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub archive: bool,
}

impl Step {
    pub fn program(program: Vec<String>) -> Self {
        Self { program, ..Self::default() }
    }

    /// In a line.
    pub fn describe(&self) -> String {
        let words = |words: &[String]| words.iter().take(50).map(quoted).collect::<Vec<_>>().join(" ");
        let text = match (&self.function, &self.variant, &self.command) {
            (Some(function), Some(variant), _) => format!("function {function}, variant {variant}"),
            (Some(function), ..) => format!("function {function}"),
            (.., Some(command)) => format!("command {command} {}", words(&self.arguments)),
            _ => words(&self.program),
        };
        text[..text.floor_char_boundary(200)].trim_end().to_owned()
    }

    pub(crate) fn check(&self) -> Result<(), Refusal> {
        let kinds = [self.function.is_some(), self.command.is_some(), !self.program.is_empty()];
        let external = [self.folder.is_some(), self.memory.is_some(), self.os_user.is_some(), self.host.is_some()];
        let is_external =
            external.contains(&true) || self.asynchronous || !self.env.is_empty() || !self.discard.is_empty();
        let texts = || self.env.keys().chain(self.env.values()).chain(&self.folder);
        limits::ENVIRONMENT_BYTES.check(texts().map(|text| text.len() + 16).sum())?;
        Refusal::first_of([
            (kinds.iter().filter(|given| **given).count() != 1, "give one of function, command and program"),
            (self.name.as_ref().is_some_and(|name| name.parse::<usize>().is_ok()), "a step's name cannot be a number"),
            (self.variant.is_some() && self.parameters.is_some(), "give a variant or parameters, not both"),
            (
                self.function.is_none() && (self.variant.is_some() || self.parameters.is_some()),
                "only a function has a variant or parameters",
            ),
            (
                self.command.is_none() && !self.arguments.is_empty(),
                "only a command has arguments; a program's go in its list",
            ),
            (
                self.function.is_some() && is_external,
                "env, folder, memory, os-user, host, asynchronous and discard are for commands and programs",
            ),
            (
                self.asynchronous && (self.print.is_some() || self.mail.is_some()),
                "an asynchronous step has no spool to print or mail",
            ),
            (
                self.mail.as_ref().is_some_and(|mail| mail.addresses.is_empty() || !mail.on.is_empty()),
                "a step's mail has addresses, and no `on`",
            ),
            (self.discard.iter().any(|source| *source < LogSource::Stdout), "only stdout and stderr can be discarded"),
            (
                self.env.keys().any(|name| name.is_empty() || name.contains('=')),
                "a variable's name cannot be empty or hold =",
            ),
            (self.env.keys().any(|name| name.starts_with("QUORUN_WARDEN")), "QUORUN_WARDEN is the node's own variable"),
            (texts().any(|text| text.contains('\0')), "the environment and the folder cannot hold a zero byte"),
            (self.memory.is_some_and(|memory| memory < Size(1 << 20)), "memory must be at least 1MiB"),
        ])?;
        self.parameters.iter().try_for_each(Parameters::check)?;
        if self.program.is_empty() { check_arguments(&self.arguments) } else { check_argv(&self.program) }
    }
}

/// A program that an administrator lets jobs run by name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExternalCommand {
    pub name: Name,
    /// For any operating system that is not in `os`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub program: Vec<String>,
    /// Whether a step may add arguments.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more_arguments: bool,
    /// By the `os` in a node's configuration.
    #[serde(default, skip_serializing_if = "is_default")]
    pub os: BTreeMap<Name, Vec<String>>,
}

impl ExternalCommand {
    /// What a step that adds `arguments` runs on this operating system.
    pub fn argv(&self, os: &Name, arguments: &[String]) -> Result<Vec<String>, Refusal> {
        let program = self.os.get(os).unwrap_or(&self.program);
        if program.is_empty() {
            return Err(Refusal::conflict(format!("command {} is not defined for operating system {os}", self.name)));
        }
        self.admits(arguments).map(|()| [program, arguments].concat())
    }

    pub fn admits(&self, arguments: &[String]) -> Result<(), Refusal> {
        if self.more_arguments || arguments.is_empty() {
            return Ok(());
        }
        Err(Refusal::conflict(format!("command {} takes no further arguments", self.name)))
    }

    pub(crate) fn check(&self) -> Result<(), Refusal> {
        limits::SYSTEMS.check(self.os.len())?;
        let any = (self.os.is_empty() || !self.program.is_empty()).then_some(&self.program);
        self.os.values().chain(any).try_for_each(|argv| check_argv(argv))
    }
}
