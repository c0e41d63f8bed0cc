//! One pair of operations for every kind of definition.

use serde::{Deserialize, Serialize};

use crate::encoding::is_default;
use crate::{Definition, DefinitionKey, DefinitionKind};

/// Sets and removes definitions: all of them or none.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Apply {
    #[serde(default, skip_serializing_if = "is_default")]
    pub set: Vec<Definition>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub remove: Vec<DefinitionKey>,
}

impl Apply {
    pub fn set(definition: Definition) -> Self {
        Self { set: vec![definition], remove: Vec::new() }
    }

    pub fn remove(key: DefinitionKey) -> Self {
        Self { set: Vec::new(), remove: vec![key] }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    /// Definitions that are new, different or gone.
    pub changed: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListDefinitions {
    pub kind: DefinitionKind,
}
