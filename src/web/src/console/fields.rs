//! A form from a JSON schema, and the way back from what it posts. So every setting of a definition has its field.

use std::collections::BTreeMap;

use maud::{Markup, html};
use quorun_api::Refusal;
use serde_json::{Map, Value, json};

/// These are shown at once, as are those that are required or set. The others are behind "More".
const USUAL: &str = "description start cron every at after_job after_event tz step program function command attempts \
                     max_active http cluster smtp secret dialog background holidays data switches";

pub struct Field {
    name: String,
    help: String,
    example: String,
    is_required: bool,
    kind: Kind,
}

enum Kind {
    Text,
    /// A name, a time or the like, which spaces around it are no part of.
    Value,
    Number,
    Flag,
    Choice(Vec<String>),
    /// A list of texts, written as a shell would split it.
    Words,
    Json,
    Group(Vec<Field>),
    /// Only one of them may be filled in.
    Either(Vec<Field>),
    List(Vec<Field>),
}

pub type Posted = BTreeMap<String, String>;

/// The schema must have no references.
pub fn of(schema: &Value) -> Vec<Field> {
    let is_required = |name: &str| schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
    let text = |value: &Value| value.as_str().unwrap_or_default().replace('\n', " ");
    let field = |(name, schema): (&String, &Value)| Field {
        name: name.clone(),
        // The texts are written for the command line's options.
        help: text(&schema["description"]).replace(". May be repeated", "").replace("--", ""),
        example: text(&schema["examples"][0]),
        is_required: is_required(name),
        kind: kind(schema),
    };
    schema["properties"].as_object().into_iter().flatten().map(field).collect()
}

fn kind(schema: &Value) -> Kind {
    let is = |name: &str| schema["type"] == name || schema["type"][0] == name;
    match (&schema["oneOf"], &schema["enum"]) {
        (Value::Array(variants), _) => {
            Kind::Either(variants.iter().flat_map(of).map(|field| Field { is_required: false, ..field }).collect())
        }
        (_, Value::Array(names)) => {
            Kind::Choice(names.iter().filter_map(|name| Some(name.as_str()?.to_owned())).collect())
        }
        _ if is("string") && (schema["minLength"].is_number() || schema["examples"].is_array()) => Kind::Value,
        _ if is("string") => Kind::Text,
        _ if is("integer") => Kind::Number,
        _ if is("boolean") => Kind::Flag,
        _ if is("array") && schema["items"]["type"] == "string" => Kind::Words,
        _ if is("array") => Kind::List(of(&schema["items"])),
        _ if schema["properties"].is_object() => Kind::Group(of(schema)),
        _ => Kind::Json,
    }
}

pub fn render(fields: &[Field], prefix: &str, values: &Value) -> Markup {
    let is_shown = |field: &&Field| {
        field.is_required || !values[&field.name].is_null() || USUAL.split_whitespace().any(|name| name == field.name)
    };
    let (shown, more): (Vec<_>, Vec<_>) = fields.iter().partition(is_shown);
    let all = |fields: &[&Field]| {
        html! {
            div.fields { @for it in fields { (it.render(&format!("{prefix}{}", it.name), &values[&it.name])) } }
        }
    };
    html! { (all(&shown)) @if !more.is_empty() { details { summary { "More" } (all(&more)) } } }
}

impl Field {
    fn label(&self) -> String {
        let name = self.name.replace('_', " ");
        name[..1].to_uppercase() + &name[1..]
    }

    fn render(&self, path: &str, value: &Value) -> Markup {
        let text = match (&self.kind, value) {
            (_, Value::Null) => String::new(),
            (_, Value::String(text)) => text.clone(),
            (Kind::Words, Value::Array(words)) => {
                shlex::try_join(words.iter().filter_map(Value::as_str)).unwrap_or_default()
            }
            (_, other) => other.to_string(),
        };
        let control = match &self.kind {
            Kind::Group(fields) | Kind::Either(fields) => {
                return html! { fieldset { legend { (self.label()) } (render(fields, &format!("{path}."), value)) } };
            }
            Kind::List(fields) => return self.render_list(fields, path, value.as_array().map_or(&[], Vec::as_slice)),
            Kind::Flag => html! { input type="checkbox" name=(path) checked[*value == true]; },
            Kind::Choice(names) => html! {
                select name=(path) {
                    option value="" { "default" } @for name in names { option selected[*name == text] { (name) } }
                }
            },
            kind if matches!(kind, Kind::Json) || text.contains('\n') || self.name == "ca" => html! {
                textarea name=(path) rows="2" spellcheck="false" placeholder=[matches!(kind, Kind::Json).then_some("{\"name\": \"value\"}")] {
                    "\n" (text)
                }
            },
            _ => {
                html! {
                    input name=(path) value=(text) placeholder=(self.example) autocomplete="off" spellcheck="false";
                }
            }
        };
        let is_wide = matches!(&*self.name, "program" | "url") || path == "target.command";
        html! {
            label.wide[is_wide].flag[matches!(self.kind, Kind::Flag)] {
                span { (self.label()) } (control) small { (self.help) }
            }
        }
    }

    /// With room for one more. An item that is emptied is removed.
    fn render_list(&self, fields: &[Field], path: &str, items: &[Value]) -> Markup {
        let item = |index: usize| {
            let value = items.get(index).unwrap_or(&Value::Null);
            html! {
                fieldset {
                    legend { (self.label()) " " (index + 1) } (render(fields, &format!("{path}.{index}."), value))
                }
            }
        };
        html! {
            @for index in 0..items.len().max(1) { (item(index)) }
            details.wide { summary { "Another " (self.name) } (item(items.len().max(1))) }
        }
    }

    fn read(&self, path: &str, posted: &Posted) -> Result<Option<Value>, Refusal> {
        let text = posted.get(path).map_or("", String::as_str).replace("\r\n", "\n");
        let invalid = |problem: &str| Refusal::invalid(format!("{path}: {problem}"));
        let group =
            |fields, prefix: String| read(fields, &prefix, posted).map(|read| (!read.is_empty()).then_some(read));
        Ok(match &self.kind {
            Kind::Group(fields) => group(fields, format!("{path}."))?.map(Value::Object),
            Kind::Either(fields) => match group(fields, format!("{path}."))? {
                Some(filled) if filled.len() > 1 => return Err(invalid("fill in only one kind")),
                filled => filled.map(Value::Object),
            },
            Kind::List(fields) => {
                let prefixes = (0..).map(|index| format!("{path}.{index}."));
                let is_posted = |prefix: &String| {
                    posted.range(prefix.clone()..).next().is_some_and(|(name, _)| name.starts_with(prefix))
                };
                let items = prefixes.take_while(is_posted).filter_map(|prefix| group(fields, prefix).transpose());
                Some(items.collect::<Result<Vec<_>, _>>()?).filter(|items| !items.is_empty()).map(Value::from)
            }
            _ if text.trim().is_empty() => None,
            Kind::Text => Some(text.into()),
            Kind::Value | Kind::Choice(_) => Some(text.trim().into()),
            Kind::Flag => Some(true.into()),
            Kind::Number => Some(text.trim().parse::<i64>().map_err(|_| invalid("it must be a whole number"))?.into()),
            Kind::Words => Some(shlex::split(&text).ok_or_else(|| invalid("a quote is not closed"))?.into()),
            Kind::Json => Some(text.parse::<Value>().map_err(|error| invalid(&format!("it is not JSON: {error}")))?),
        })
    }
}

/// What is left blank is left out.
pub fn read(fields: &[Field], prefix: &str, posted: &Posted) -> Result<Map<String, Value>, Refusal> {
    let read = |field: &Field| {
        field
            .read(&format!("{prefix}{}", field.name), posted)
            .map(|value| value.map(|value| (field.name.clone(), value)))
    };
    fields.iter().filter_map(|field| read(field).transpose()).collect()
}
