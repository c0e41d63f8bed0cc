//! One set of operations for every kind of definition.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::encoding::is_default;
use crate::{Definition, DefinitionKey, DefinitionKind, Name};

/// Sets and removes definitions: all of them or none.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Apply {
    #[serde(default, skip_serializing_if = "is_default")]
    pub set: Vec<Definition>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub remove: Vec<DefinitionKey>,
    /// The named set that the definitions which this creates belong to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_set: Option<Name>,
    /// Also remove what that set has created and no longer holds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prune: bool,
    /// Only check, and say what would change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dry_run: bool,
}

impl Apply {
    pub fn set(definition: impl Into<Definition>) -> Self {
        Self { set: vec![definition.into()], ..Self::default() }
    }

    pub fn remove(key: DefinitionKey) -> Self {
        Self { remove: vec![key], ..Self::default() }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Applied {
    pub created: Vec<DefinitionKey>,
    pub changed: Vec<DefinitionKey>,
    pub removed: Vec<DefinitionKey>,
}

/// Secrets are hidden.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListDefinitions {
    pub kind: DefinitionKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<DefinitionKey>,
}

/// Secrets are hidden.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ShowDefinition {
    pub key: DefinitionKey,
}
