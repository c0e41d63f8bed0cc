//! The OpenAPI document, from the table of operations.

use quorun_api::{Change, limits};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use crate::api::Options;
use crate::problem::Problem;
use crate::table::{self, TABLE};
use crate::workers;

pub fn document() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut generator = settings.into_generator();
    let options = Options::json_schema(&mut generator).remove("properties").unwrap_or_default();
    let mut parameters = Map::new();
    for (name, schema) in options.as_object().into_iter().flatten() {
        // A parameter is left out, and is never null.
        let (description, schema) = (&schema["description"], &schema["anyOf"][0]);
        parameters
            .insert(name.clone(), json!({ "name": name, "in": "query", "description": description, "schema": schema }));
    }
    let key = json!({
        "name": "Idempotency-Key",
        "in": "header",
        "description": "For a day, the same request with this key gets the same reply, and changes nothing.",
        "schema": { "type": "string", "minLength": 1, "maxLength": limits::TID_BYTES.most },
    });
    parameters.insert("key".to_owned(), key);

    let mut paths = Map::new();
    for (name, schemas) in TABLE.iter().map(|(name, endpoint)| (*name, endpoint.schemas)).chain(workers::SCHEMAS) {
        let (mut request, reply) = schemas(&mut generator);
        let own = ["client", "to", if Change::NAMES.contains(&name) { "key" } else { "wait" }];
        let operation = json!({
            "operationId": name,
            "tags": [name.split('.').next()],
            "description": request.remove("description").unwrap_or(json!("")),
            "parameters": own.map(|name| json!({ "$ref": format!("#/components/parameters/{name}") })),
            "requestBody": { "required": true, "content": { "application/json": { "schema": request } } },
            "responses": {
                "200": { "description": "Done", "content": { "application/json": { "schema": reply } } },
                "default": { "$ref": "#/components/responses/refused" },
            },
        });
        paths.insert(table::path(name), json!({ "post": operation }));
    }
    let problem = generator.subschema_for::<Problem>();
    json!({
        "openapi": "3.1.0",
        "info": { "title": "quorun", "version": env!("CARGO_PKG_VERSION") },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "parameters": parameters,
            "responses": { "refused": { "description": "Refused", "content": { "application/problem+json": { "schema": problem } } } },
            "schemas": generator.take_definitions(true),
        },
    })
}
