//! Makes minijinja behave as Python's Jinja does under transformers.

use std::fmt::Write;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, ErrorKind, Value};

use super::encoder::MARKS;

const MAX_DEPTH: usize = 128;
const MAX_JSON_INDENT: usize = 1024;

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

pub(super) fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", |message: String| Err::<String, _>(invalid(message)));
    environment.add_function("strftime_now", |format: &str| {
        let mut text = String::new();
        write!(text, "{}", chrono::Local::now().format(format)).map_err(|_| invalid("the date's format is invalid"))?;
        Ok::<_, Error>(text)
    });
    environment.add_filter("tojson", to_json);
    environment.add_filter("string", to_string);
    environment.set_formatter(|output, _, value| Ok(output.write_str(&to_string(value)?)?));
    // In Python an undefined value is an empty sequence, None is no sequence, and strings and dicts are.
    let is_sequence = |value: &Value| !value.is_none() && value.try_iter().is_ok();
    environment.add_test("iterable", is_sequence);
    environment.add_test("sequence", is_sequence);
    environment.add_test("number", |value: &Value| matches!(value.kind(), ValueKind::Number | ValueKind::Bool));
    for name in ["length", "count"] {
        let length = |value: &Value| if value.is_undefined() { Ok(0) } else { minijinja::filters::length(value) };
        environment.add_filter(name, length);
    }
    environment
}

/// Jinja reads every line ending as `\n`. transformers' `generation` block only marks text, so it becomes a scope.
pub(super) fn translate(source: &str) -> String {
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let is_padding = |c: char| c.is_whitespace() || c == '-' || c == '+';
    let tags = source.split("{%").enumerate().map(|(index, piece)| {
        match piece.split_once("%}").map(|(tag, _)| tag.trim_matches(is_padding)) {
            Some("generation" | "endgeneration") if index > 0 => piece.replacen("generation", "with", 1),
            _ => piece.into(),
        }
    });
    tags.collect::<Vec<_>>().join("{%")
}

/// Python's `str`.
fn to_string(value: &Value) -> Result<String, Error> {
    if value.kind() == ValueKind::String { Ok(value.to_string()) } else { represent(value, 0) }
}

/// Python's `repr`, which prefers single quotes.
fn represent(value: &Value, depth: usize) -> Result<String, Error> {
    if depth > MAX_DEPTH {
        return Err(invalid("the value is nested too deeply to print"));
    }
    let inner = |item: &Value| represent(item, depth + 1);
    let list = |show: &dyn Fn(Value) -> Result<String, Error>| -> Result<String, Error> {
        Ok(value.try_iter()?.map(show).collect::<Result<Vec<_>, _>>()?.join(", "))
    };
    Ok(match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => format!("[{}]", list(&|item| inner(&item))?),
        ValueKind::Map => {
            format!("{{{}}}", list(&|key| Ok(format!("{}: {}", inner(&key)?, inner(&value.get_item(&key)?)?)))?)
        }
        ValueKind::String => {
            let text = value.to_string();
            let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
            let escaped = text.chars().map(|c| match c {
                _ if c == quote || "\\\n\r\t".contains(c) => c.escape_default().to_string(),
                '\0'..='\x1F' | '\x7F'..='\u{A0}' | '\u{AD}' => format!("\\x{:02x}", u32::from(c)),
                _ if c.is_whitespace() && c != ' ' => format!("\\u{:04x}", u32::from(c)),
                _ => c.into(),
            });
            format!("{quote}{}{quote}", escaped.collect::<String>())
        }
        _ => value.to_string(),
    })
}

/// The arguments of Python's `json.dumps`.
struct JsonStyle {
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<String>,
    after_item: String,
    after_key: String,
}

fn to_json(value: &Value, ensure_ascii: Option<Value>, options: Kwargs) -> Result<String, Error> {
    let option = |name| options.get::<Option<Value>>(name);
    let indent = match option("indent")? {
        Some(text) if text.kind() == ValueKind::String => Some(text.to_string()),
        Some(width) => {
            let width = width.as_usize().filter(|&width| width <= MAX_JSON_INDENT);
            Some(" ".repeat(width.ok_or_else(|| invalid("the indent is out of range"))?))
        }
        None => None,
    };
    let (after_item, after_key) = match option("separators")? {
        Some(pair) => (pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string()),
        None => (if indent.is_some() { "," } else { ", " }.into(), ": ".into()),
    };
    let ensure_ascii = option("ensure_ascii")?.or(ensure_ascii).is_some_and(|flag| flag.is_true());
    let sort_keys = option("sort_keys")?.is_some_and(|flag| flag.is_true());
    options.assert_all_used()?;
    JsonStyle { ensure_ascii, sort_keys, indent, after_item, after_key }.dump(value, 0)
}

impl JsonStyle {
    fn dump(&self, value: &Value, depth: usize) -> Result<String, Error> {
        if depth > MAX_DEPTH {
            return Err(invalid("the value is nested too deeply for JSON"));
        }
        let is_map = match value.kind() {
            ValueKind::None => return Ok("null".into()),
            ValueKind::Bool => return Ok(value.is_true().to_string()),
            ValueKind::Number => return Ok(value.to_string()),
            ValueKind::String => return Ok(self.quote(&value.to_string())),
            ValueKind::Seq | ValueKind::Iterable => false,
            ValueKind::Map => true,
            other => return Err(invalid(format!("JSON cannot hold a value that is {other}"))),
        };
        let mut items: Vec<_> = value.try_iter()?.collect();
        if is_map && self.sort_keys {
            items.sort();
        }
        let line = |depth| self.indent.as_ref().map_or(String::new(), |indent| format!("\n{}", indent.repeat(depth)));
        let items = items.iter().map(|item| {
            let (key, item) = match is_map {
                true => (self.quote(&item.to_string()) + &self.after_key, value.get_item(item)?),
                false => (String::new(), item.clone()),
            };
            Ok(line(depth + 1) + &key + &self.dump(&item, depth + 1)?)
        });
        let items = items.collect::<Result<Vec<_>, Error>>()?;
        let inside = if items.is_empty() { String::new() } else { items.join(&self.after_item) + &line(depth) };
        Ok(if is_map { format!("{{{inside}}}") } else { format!("[{inside}]") })
    }

    fn quote(&self, text: &str) -> String {
        let mut quoted = String::new();
        for c in serde_json::Value::from(text).to_string().chars() {
            if self.ensure_ascii && c > '~' && !MARKS.contains(&c) {
                quoted.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
            } else {
                quoted.push(c);
            }
        }
        quoted
    }
}
