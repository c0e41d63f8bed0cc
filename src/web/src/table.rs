//! The table of operations, with the way to and from JSON for each.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use quorun_api::encoding::decode;
use quorun_api::*;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::body;

pub struct Endpoint {
    pub read: fn(&[u8]) -> Result<Request, Refusal>,
    /// From the encoded reply.
    pub write: fn(&[u8]) -> Result<Vec<u8>, Refusal>,
    pub schemas: Schemas,
}

/// Of a request, and of its reply.
pub type Schemas = fn(&mut SchemaGenerator) -> (Schema, Schema);

pub fn schemas<Asked: JsonSchema, Reply: JsonSchema>(generator: &mut SchemaGenerator) -> (Schema, Schema) {
    (Asked::json_schema(generator), generator.subschema_for::<Reply>())
}

fn endpoint<O: Operation<Reply: JsonSchema> + DeserializeOwned + JsonSchema>() -> Endpoint {
    Endpoint {
        read: |json| body::parse(json).map(O::into_request),
        write: |reply| json(&decode::<O::Reply>(reply)?),
        schemas: schemas::<O, O::Reply>,
    }
}

pub fn json(value: &impl Serialize) -> Result<Vec<u8>, Refusal> {
    serde_json::to_vec(value).map_err(|error| Refusal::invalid(error.to_string()))
}

/// Commits units as one transaction: all of them, in order, or none.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Transaction {
    units: Vec<Unit>,
}

/// The SDK packs many transactions into a send, and some may be refused. Here a status of 200 means all is stored.
const SEND: Endpoint = Endpoint {
    read: |json| Ok(SendUnits { transactions: vec![body::parse::<Transaction>(json)?.units] }.into_request()),
    write: |reply| {
        let SendReply { committed, refused } = decode(reply)?;
        refused.map_or_else(|| json(&committed.concat()), Err)
    },
    schemas: schemas::<Transaction, Vec<Sent>>,
};

macro_rules! table {
    ($($kind:ident { $($name:literal $operation:ident -> $reply:ty,)* })*) => {
        pub static TABLE: LazyLock<BTreeMap<&str, Endpoint>> = LazyLock::new(|| {
            let mut table = BTreeMap::from([$($(($name, endpoint::<$operation>()),)*)*]);
            table.insert(SendUnits::NAME, SEND);
            // It only records a backup that the SDK then fetches.
            table.remove(BeginBackup::NAME);
            table
        });
    };
}

operations!(table);

pub fn path(operation: &str) -> String {
    format!("/v1/{}", operation.replace('.', "/"))
}

pub fn find(name: &str) -> Result<&'static Endpoint, Refusal> {
    TABLE.get(name).ok_or_else(|| {
        let name = &name[..name.floor_char_boundary(40)];
        let defines = [".register", ".set", ".create"].iter().any(|verb| name.ends_with(verb));
        let distance = |known: &&&str| (!known.ends_with(name), strsim::damerau_levenshtein(known, name));
        let near = if defines { Apply::NAME } else { TABLE.keys().min_by_key(distance).unwrap_or(&"") };
        Refusal::not_found(format!("there is no such operation; the nearest is {}", path(near)))
            .hint("GET /v1/openapi.json")
    })
}
