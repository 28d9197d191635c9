//! Reads what the host must know of a kernel's source: its includes, its entry points, and all of a `params.h`.

use std::fs;
use std::path::Path;

use crate::Result;

/// A struct's field, or a kernel's parameter.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    /// The C type, or `None` for a pointer.
    pub of: Option<String>,
    /// The length, if it is an array.
    pub len: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Item {
    Constant(String, String),
    Enum(String, Vec<String>),
    Struct(String, Vec<Field>),
    Kernel(String, Vec<Field>),
}

#[derive(Clone)]
pub struct Header {
    /// Inside this crate.
    pub path: String,
    pub items: Vec<Item>,
}

/// Adds the header at `path` to `headers`, after those that it includes, and before its twin for HIP if it has one.
/// Each is added once.
pub fn gather(path: &str, headers: &mut Vec<Header>) -> Result<()> {
    if headers.iter().any(|header| header.path == path) {
        return Ok(());
    }
    let text = fs::read_to_string(path).map_err(|error| format!("{path}: {error}"))?;
    let (folder, mut code) = (path.rsplit_once('/').unwrap_or_default().0, String::new());
    for line in text.lines().map(|line| line.split("//").next().unwrap_or_default()) {
        if let Some(name) = line.strip_prefix("#include ").map(|name| name.trim().trim_matches('"')) {
            let beside = format!("{folder}/{name}");
            gather(&if Path::new(&beside).exists() { beside } else { format!("include/{name}") }, headers)?;
        } else {
            code += &format!("\n{line}");
        }
    }
    let items = if path.ends_with("params.h") { declarations(&code) } else { kernels(&code) };
    let items =
        items.map_err(|near| format!("{path}: cannot make Rust of `{}`", near.lines().next().unwrap_or(near)))?;
    headers.push(Header { path: path.into(), items });
    let twin = path.strip_suffix(".h").map(|stem| format!("{stem}.hip")).filter(|twin| Path::new(twin).exists());
    twin.map_or(Ok(()), |twin| gather(&twin, headers))
}

/// A `params.h` holds only whole-number `#define`s, and `typedef`s of enums and structs. An error is the text at fault.
fn declarations(code: &str) -> std::result::Result<Vec<Item>, &str> {
    let (mut rest, mut items) = (code.trim(), Vec::new());
    while !rest.is_empty() {
        let (item, after) = declaration(rest).ok_or(rest)?;
        items.push(item);
        rest = after.trim_start();
    }
    Ok(items)
}

fn declaration(code: &str) -> Option<(Item, &str)> {
    if let Some(definition) = code.strip_prefix("#define ") {
        let (line, rest) = definition.split_once('\n').unwrap_or((definition, ""));
        let (name, value) = line.split_once(' ')?;
        return Some((Item::Constant(name.into(), value.into()), rest));
    }
    let (kind, rest) = code.strip_prefix("typedef ")?.split_once('{')?;
    let (body, rest) = rest.split_once('}')?;
    let (name, rest) = rest.split_once(';').map(|(name, rest)| (name.trim().into(), rest))?;
    let parts = |separator| body.split(separator).map(str::trim).filter(|part| !part.is_empty());
    let item = match kind.trim() {
        "enum" if !body.contains('=') => Item::Enum(name, parts(',').map(String::from).collect()),
        "struct" => Item::Struct(name, parts(';').map(fields).collect::<Option<Vec<_>>>()?.concat()),
        _ => return None,
    };
    Some((item, rest))
}

/// Those of one declaration, such as `const u8 *q, *k` or `u64 steps[4]`.
fn fields(declaration: &str) -> Option<Vec<Field>> {
    let declaration = declaration.trim().trim_start_matches("const ").trim_start_matches("GRAL_GLOBAL ");
    let (of, declarators) = declaration.split_at(declaration.find([' ', '*'])?);
    let field = |declarator: &str| {
        let (name, len) = declarator.split_once('[').map_or((declarator, None), |(name, len)| (name, Some(len)));
        Field {
            name: name.trim().trim_start_matches(['*', ' ']).into(),
            of: (!name.contains('*')).then(|| of.into()),
            len: len.map(|len| len.trim_end_matches(']').into()),
        }
    };
    Some(declarators.split(',').map(field).collect())
}

/// An entry point starts its line with one of the kernel macros.
fn kernels(code: &str) -> std::result::Result<Vec<Item>, &str> {
    let starts = code.match_indices('\n').map(|(at, _)| &code[at + 1..]);
    let heads = starts.filter(|line| line.starts_with("GRAL_KERNEL") || line.starts_with("TILE_KERNEL"));
    heads.map(|head| kernel(head).ok_or(head)).collect()
}

fn kernel(head: &str) -> Option<Item> {
    let (bounds, rest) = arguments(head)?;
    let parameter = |text: &str| match text.strip_prefix("GRAL_BUFFER") {
        Some(buffer) => Some(Field { name: arguments(buffer)?.0.get(1)?.to_string(), of: None, len: None }),
        None => fields(text.trim_end_matches("GRAL_DYNAMIC_SHARED_PARAMETER"))?.pop(),
    };
    Some(Item::Kernel(bounds[0].into(), arguments(rest)?.0.into_iter().map(parameter).collect::<Option<_>>()?))
}

/// What the first parentheses of `text` hold, split at their own commas, and the text after them.
fn arguments(text: &str) -> Option<(Vec<&str>, &str)> {
    let (mut parts, mut start, mut depth) = (Vec::new(), text.find('(')? + 1, 0);
    for (at, letter) in text.char_indices() {
        if depth == 1 && matches!(letter, ',' | ')') {
            parts.push(text[start..at].trim());
            start = at + 1;
            if letter == ')' {
                return Some((parts, &text[start..]));
            }
        }
        depth += i32::from(letter == '(') - i32::from(letter == ')');
    }
    None
}
