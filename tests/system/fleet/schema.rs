//! `docs/protocol.schema.json` is made from the types of the messages.

use crate::support::*;
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use stoker::base::document::Document;
use stoker::protocol::attendance::{Found, RollCall};
use stoker::protocol::chunks::{Chunk, ChunkRequest, Claim};
use stoker::protocol::desired::Desired;
use stoker::protocol::question::{Answer, Question};
use stoker::protocol::report::{Presence, Report};
use stoker::protocol::trust::Update;

fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/$defs/{name}")})
}

/// Defines the type with its kind and format, under the name of its kind.
fn document<T: Document + JsonSchema>(generator: &mut SchemaGenerator) -> Value {
    let mut schema = T::json_schema(generator).to_value();
    for (key, value) in [("kind", json!(T::KIND)), ("format", json!(T::FORMAT))] {
        schema["properties"][key] = json!({"const": value});
        schema["required"].as_array_mut().unwrap().push(key.into());
    }
    generator.definitions_mut().insert(T::KIND.into(), schema);
    reference(T::KIND)
}

fn signed(document: Value) -> Value {
    let signature = json!({"type": "string", "description": "A minisign signature file, over the exact bytes of `document`."});
    json!({"type": "object", "properties": {"document": document, "signature": signature}, "required": ["document", "signature"]})
}

fn schema() -> Value {
    let generator = &mut SchemaSettings::draft2020_12().for_serialize().into_generator();
    let (request, chunk) = (document::<ChunkRequest>(generator), document::<Chunk>(generator));
    let mut on_desired = signed(document::<Desired>(generator));
    on_desired["properties"]["trust"] =
        json!({"type": "array", "items": signed(document::<Update>(generator))});
    on_desired["anyOf"] = json!([{"required": on_desired.as_object_mut().unwrap().remove("required")}, {"required": ["trust"]}]);
    let leaves = [
        ("on_desired", on_desired),
        ("on_state", signed(document::<Report>(generator))),
        ("on_online", document::<Presence>(generator)),
        ("on_command", signed(document::<Question>(generator))),
        ("on_reply", signed(document::<Answer>(generator))),
        ("on_fetch", request.clone()),
        ("on_chunk", chunk.clone()),
        ("on_pull", request),
        ("on_upload", chunk),
        ("on_roll_call", document::<RollCall>(generator)),
        ("on_found", document::<Found>(generator)),
        ("on_claims", document::<Claim>(generator)),
    ];
    let messages: Value = leaves.iter().map(|(name, _)| reference(name)).collect();
    generator.definitions_mut().extend(leaves.map(|(name, message)| (name.into(), message)));
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Stoker's MQTT messages, format 1",
        "description": "on_LEAF is the message on the topic that ends in LEAF.",
        "anyOf": messages,
        "$defs": generator.take_definitions(true),
    })
}

/// Descriptions come from comments, which change no message.
fn without_descriptions(mut schema: Value) -> Value {
    match &mut schema {
        Value::Object(fields) => {
            fields.retain(|key, value| key != "description" || !value.is_string());
            fields.values_mut().for_each(|inner| *inner = without_descriptions(inner.take()));
        }
        Value::Array(items) => items.iter_mut().for_each(|inner| *inner = without_descriptions(inner.take())),
        _ => {}
    }
    schema
}

#[test]
fn the_published_schema_is_that_of_the_types() {
    let path = in_repository("docs/protocol.schema.json");
    if std::env::var_os("STOKER_UPDATE_SCHEMA").is_some() {
        write(&path, format!("{:#}\n", schema()));
    }
    let published = serde_json::from_str(&read(path)).unwrap();
    let is_current = without_descriptions(published) == without_descriptions(schema());
    assert!(is_current, "a message has changed; run this test with STOKER_UPDATE_SCHEMA=1");
}
