//! What a user may do.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::encoding::is_default;
use crate::keyword::keywords;
use crate::{Name, Pattern};

keywords!(
    /// A right, or a role, which stands for several.
    "kebab-case" Right {
        View, Send, Raise, Serve, Pull, ReadPayloads, Operate,
        Plan, Release, Modify, ReadLogs, ReadSpool, ActAs, RunCommand, Configure, Audit,
        Viewer, Producer, Worker, Planner, Operator, Admin, Monitor,
    }
);

impl Right {
    pub fn includes(self, right: Self) -> bool {
        use Right::*;
        self == right
            || match self {
                Viewer => right == View,
                Producer => matches!(right, Send | Raise),
                Worker => matches!(right, Serve | Send | Raise),
                Planner => matches!(right, View | Plan | ReadLogs | ReadSpool),
                Operator => {
                    Planner.includes(right)
                        || Producer.includes(right)
                        || matches!(right, Pull | ReadPayloads | Operate | Release | Modify)
                }
                Admin => right != Monitor,
                _ => false,
            }
    }
}

macro_rules! scope {
    ($($(#[$doc:meta])* $field:ident,)*) => {
        /// Patterns that narrow a grant, where none means all. For a request, they are what it touches.
        #[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        #[cfg_attr(feature = "clap", derive(clap::Args))]
        pub struct Scope {
            $(
                $(#[$doc])*
                #[cfg_attr(feature = "clap", arg(long, value_name = "PATTERN"))]
                #[serde(default, skip_serializing_if = "Option::is_none")]
                pub $field: Option<Pattern>,
            )*
        }

        impl Scope {
            fn patterns(&self) -> impl Iterator<Item = (&'static str, &Option<Pattern>)> {
                [$((stringify!($field), &self.$field)),*].into_iter()
            }

            $(pub fn $field(self, pattern: impl Into<Pattern>) -> Self {
                Self { $field: Some(pattern.into()), ..self }
            })*
        }
    };
}

scope! {
    /// Only for these queues
    queues,
    /// Only for these functions
    functions,
    /// Only for these jobs
    jobs,
    /// Only for these external commands
    commands,
    /// Only to act as these users
    users,
}

impl Scope {
    pub const ANY: Self = Self { queues: None, functions: None, jobs: None, commands: None, users: None };

    /// What only a grant with no pattern covers.
    pub fn whole() -> Self {
        Self::ANY
            .queues(Pattern::ALL)
            .functions(Pattern::ALL)
            .jobs(Pattern::ALL)
            .commands(Pattern::ALL)
            .users(Pattern::ALL)
    }

    pub fn covers(&self, touched: &Self) -> bool {
        self.patterns().zip(touched.patterns()).all(|((_, granted), (_, touched))| {
            granted.as_ref().zip(touched.as_ref()).is_none_or(|(granted, touched)| granted.covers(touched))
        })
    }
}

/// As options of the command line, each after a space.
impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut given = self.patterns().filter_map(|(name, pattern)| Some((name, pattern.as_ref()?)));
        given.try_for_each(|(name, pattern)| write!(f, " --{name} {}", crate::quoted(pattern)))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub client: Name,
    pub right: Right,
    #[serde(default)]
    pub scope: Scope,
}

impl Grant {
    /// An admin of the default client, with no pattern, administers the whole cluster.
    pub fn is_over_cluster(&self) -> bool {
        self.client == Name::DEFAULT_CLIENT && self.right == Right::Admin && self.scope.covers(&Scope::whole())
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{} in {}", self.right, self.scope, self.client)
    }
}

/// The most that a client may hold. None is no limit.
#[derive(Debug, Clone, Default, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct Quota {
    /// Units that are stored, inbound and outbound, parked ones too
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub units: Option<u64>,
    /// Their payloads, such as 10GiB
    #[cfg_attr(feature = "clap", arg(long, value_name = "SIZE"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<crate::Size>,
    /// Queues that hold units
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queues: Option<u64>,
    /// Defined jobs
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jobs: Option<u64>,
    /// Dialog work processes at one time
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dialog: Option<u32>,
    /// Background work processes at one time
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub background: Option<u32>,
}

/// How to know a cluster's nodes. TLS is used for every address but loopback.
#[derive(Debug, Clone, Hash, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// The certificates to trust, in PEM.
    pub ca: String,
    /// The name in the nodes' certificates, if it is not `quorun`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Use it on loopback too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub always: bool,
}

impl Tls {
    pub const NAME: &str = "quorun";

    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(Self::NAME)
    }
}
