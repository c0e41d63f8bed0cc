//! What administrators define. Run-time state is kept apart, so applying a definition again moves nothing.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use smol_str::SmolStr;

use crate::keyword::keywords;
use crate::{
    Calendar, Destination, Event, ExternalCommand, Handler, Job, Name, OperationMode, Pattern, Periodic, Refusal,
    Registration, Span, Target, Timetable, Variant, limits,
};

/// Each kind of definition: its name, its type, and how to get its key.
macro_rules! definitions {
    ($($kind:ident($type:ty): $key:expr,)*) => {
        #[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::EnumTryAs)]
        #[serde(rename_all = "snake_case")]
        pub enum Definition {
            $($kind($type),)*
        }

        keywords!("snake_case" DefinitionKind { $($kind,)* });

        impl Definition {
            pub fn key(&self) -> DefinitionKey {
                match self {
                    $(Self::$kind(it) => {
                        let name: fn(&$type) -> &dyn fmt::Display = $key;
                        DefinitionKind::$kind.key(name(it))
                    })*
                }
            }

            /// Reads the fields of one kind.
            pub fn read<'de, D: Deserializer<'de>>(kind: DefinitionKind, fields: D) -> Result<Self, D::Error> {
                match kind {
                    $(DefinitionKind::$kind => Deserialize::deserialize(fields).map(Self::$kind),)*
                }
            }
        }
    };
}

// In the order of an export.
definitions! {
    Settings(Settings): |_| &"",
    Group(Group): |it| &it.name,
    Mode(OperationMode): |it| &it.name,
    Timetable(Timetable): |_| &"",
    Handler(Handler): |it| &it.name,
    Registration(Registration): |it| &it.pattern,
    Destination(Box<Destination>): |it| &it.name,
    Periodic(Periodic): |it| &it.name,
    Calendar(Calendar): |it| &it.name,
    Event(Event): |it| &it.name,
    Command(ExternalCommand): |it| &it.name,
    Variant(Variant): |it| &it.name,
    Job(Arc<Job>): |it| &it.name,
}

/// Names a definition within its client.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DefinitionKey {
    pub kind: DefinitionKind,
    /// A registration's pattern. Empty for a kind of which there is only one.
    pub name: SmolStr,
}

impl fmt::Display for DefinitionKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}{}", self.kind, if self.name.is_empty() { "" } else { " " }, self.name)
    }
}

impl DefinitionKind {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn key(self, name: impl fmt::Display) -> DefinitionKey {
        DefinitionKey { kind: self, name: smol_str::format_smolstr!("{name}") }
    }

    pub fn is_single(self) -> bool {
        matches!(self, Self::Settings | Self::Timetable)
    }

    pub fn is_for_all_clients(self) -> bool {
        matches!(self, Self::Group | Self::Mode | Self::Timetable)
    }
}

impl Definition {
    /// All that can be checked without other definitions, and without a time zone's rules.
    pub fn check(&self) -> Result<(), Refusal> {
        match self {
            Self::Settings(settings) => settings.check(),
            Self::Group(group) => group.check(),
            Self::Mode(mode) => mode.check(),
            Self::Timetable(timetable) => timetable.check(),
            Self::Handler(handler) => handler.check(),
            Self::Registration(registration) => registration.check(),
            Self::Destination(destination) => destination.check(),
            Self::Periodic(periodic) => periodic.check(),
            Self::Calendar(calendar) => calendar.check(),
            Self::Event(event) => limits::REASON_BYTES.check(event.description.as_ref().map_or(0, String::len)),
            Self::Command(command) => command.check(),
            Self::Variant(variant) => variant.parameters.check(),
            Self::Job(job) => job.check(),
        }
    }

    /// It is what may hold secrets.
    pub fn target(&mut self) -> Option<&mut Target> {
        match self {
            Self::Handler(handler) => Some(&mut handler.target),
            Self::Destination(destination) => Some(&mut destination.target),
            _ => None,
        }
    }

    pub fn without_secrets(mut self) -> Self {
        self.target().map(Target::hide_secrets);
        self
    }
}

impl From<Job> for Definition {
    fn from(job: Job) -> Self {
        Self::Job(job.into())
    }
}

/// A named set of nodes, for all clients.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct Group {
    pub name: Name,
    #[cfg_attr(feature = "clap", arg(required = true))]
    pub nodes: Vec<Name>,
}

impl Group {
    /// `DEFAULT` is all nodes, and is never stored or listed.
    pub fn is_default(name: &Name) -> bool {
        name.eq_ignore_ascii_case("DEFAULT")
    }

    fn check(&self) -> Result<(), Refusal> {
        if Self::is_default(&self.name) {
            return Err(Refusal::invalid("the group DEFAULT is always all nodes"));
        }
        if self.nodes.is_empty() {
            return Err(Refusal::invalid("a group needs at least one node"));
        }
        limits::GROUP_NODES.check(self.nodes.len())
    }
}

keywords!("lowercase" Keep { Errors, All, None });

/// A client's own settings.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct Settings {
    /// The nodes that run its queues, unless a registration names others [default: DEFAULT, all nodes]
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Name>,
    /// Which ended units `unit trace` remembers: errors, all or none [default: errors]
    #[cfg_attr(feature = "clap", arg(long, value_name = "WHICH"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep: Option<Keep>,
    /// For how long [default: 7d]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep_for: Option<Span>,
    /// How long a chosen TID is recognised after its unit has ended [default: 7d]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tid_retention: Option<Span>,
    /// The time zone of jobs that name none [default: UTC]
    #[cfg_attr(feature = "clap", arg(long, value_name = "ZONE"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tz: Option<Name>,
    /// How long ended runs, with their logs, and raised events are kept [default: 30d]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_retention: Option<Span>,
    /// The queues whose periodic messages are added: names or patterns, separated by commas [default: *]
    #[cfg_attr(feature = "clap", arg(long, value_name = "PATTERNS", value_delimiter = ','))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub polled: Option<Vec<Pattern>>,
    /// Periodic messages are added at multiples of this [default: 1s]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timer_interval: Option<Span>,
    /// The user that periodic messages run as [default: the one who set each]
    #[cfg_attr(feature = "clap", arg(long, value_name = "USER"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context_user: Option<Name>,
    /// How long the audit and system logs are kept. That of the default client holds for all [default: 90d]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_retention: Option<Span>,
}

impl Settings {
    pub const DEFAULT: Self = Self {
        group: None,
        keep: None,
        keep_for: None,
        tid_retention: None,
        tz: None,
        run_retention: None,
        polled: None,
        timer_interval: None,
        context_user: None,
        log_retention: None,
    };

    pub fn polled(&self) -> &[Pattern] {
        static ALL: [Pattern; 1] = [Pattern::ALL];
        self.polled.as_deref().unwrap_or(&ALL)
    }

    pub fn timer_interval(&self) -> Span {
        self.timer_interval.unwrap_or(Span::seconds(1))
    }

    fn check(&self) -> Result<(), Refusal> {
        limits::POLLED.check(self.polled().len())?;
        Refusal::first_of([(self.timer_interval() < Span(10), "timer-interval must be at least 10ms")])
    }

    pub fn tz(&self) -> Name {
        self.tz.clone().unwrap_or(Name::UTC)
    }

    pub fn run_retention(&self) -> Span {
        self.run_retention.unwrap_or(Span::days(30))
    }

    pub fn log_retention(&self) -> Span {
        self.log_retention.unwrap_or(Span::days(90))
    }

    pub fn keep(&self) -> Keep {
        self.keep.unwrap_or(Keep::Errors)
    }

    pub fn keep_for(&self) -> Span {
        self.keep_for.unwrap_or(Span::days(7))
    }

    pub fn tid_retention(&self) -> Span {
        self.tid_retention.unwrap_or(Span::days(7))
    }
}
