//! The two parts of HIP that no macro can turn into C++: finding the kernels, and `__shared__`.
//!
//! It works on preprocessed text, in which `device.h` has left the markers below.

const KERNEL: &str = "STANDIN_KERNEL";
const BOUNDS: &str = "STANDIN_BOUNDS";
const SHARED: &str = "STANDIN_SHARED";

/// What `rewrite` relies on, defined only now so that the markers outlive the first pass.
const MACROS: &str = "#define STANDIN_KERNEL\n#define STANDIN_BOUNDS(...)\n\
    #define STANDIN_EXPORT(name, ...) \
    extern \"C\" __attribute__((visibility(\"default\"))) \
    const standin::Kernel standin_##name = standin::Entry<name>::describe(__VA_ARGS__);\n";

/// Plain C++ that exports a `standin::Kernel` for each kernel.
pub(super) fn rewrite(text: &str) -> String {
    let exports: String = text.match_indices(KERNEL).filter_map(|(at, _)| export(text, at)).collect();
    format!("{MACROS}{}\n{exports}", place_shared(text))
}

/// The export of the kernel whose marker is at `at`, unless it is a template or a mere declaration.
fn export(text: &str, at: usize) -> Option<String> {
    let start = text[..at].rfind([';', '{', '}']).map_or(0, |end| end + 1);
    let end = at + text[at..].find([';', '{'])?;
    let mut head = text[start..end].to_owned();
    if text[end..].starts_with(';') || head.contains("template") {
        return None;
    }
    let bounds = cut_call(&mut head, BOUNDS).unwrap_or_default();
    while cut_call(&mut head, "__attribute__").is_some() {}
    let name = head[..head.find('(')?].split_whitespace().next_back()?;
    Some(format!("STANDIN_EXPORT({name}, {bounds})\n"))
}

/// Removes `name(...)` from `text`, and returns what was in the parentheses.
fn cut_call(text: &mut String, name: &str) -> Option<String> {
    let start = text.find(name)?;
    let open = start + text[start..].find('(')?;
    let mut depth = 0;
    let length = text[open..].find(|letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        depth == 0
    })?;
    let inside = text[open + 1..open + length].to_owned();
    text.replace_range(start..=open + length, " ");
    Some(inside)
}

/// Points `extern` shared variables at the launch's memory. The others, which must be inside a function, become static
/// and are made known to the runtime.
fn place_shared(mut text: &str) -> String {
    let mut placed = String::new();
    while let Some((before, after)) = text.split_once(SHARED) {
        let (declaration, rest) = after.split_once(';').unwrap_or_default();
        text = rest;
        let mut plain = declaration.to_owned();
        while cut_call(&mut plain, "__attribute__").is_some() {}
        if let Some(before) = before.trim_end().strip_suffix("extern") {
            let plain = plain.replace("[]", "");
            let (element, name) = plain.trim().rsplit_once(' ').unwrap_or_default();
            placed += &format!("{before} {element}* const {name} = ({element}*)standin::now->dynamic_shared;");
        } else {
            placed += &format!("{} static{declaration};", before.trim_end().trim_end_matches("static"));
            placed.extend(names(&plain).iter().map(|name| format!(" standin::share({name});")));
        }
    }
    placed + text
}

/// The variables of a declaration such as `pair<int, float> a[2][4], *b`.
fn names(declaration: &str) -> Vec<String> {
    let (mut brackets, mut angles) = (0, 0);
    let is_outermost = |&letter: &char| {
        brackets += i32::from("([".contains(letter)) - i32::from(")]".contains(letter));
        // Inside brackets these may be shifts and comparisons.
        angles += if brackets == 0 { i32::from(letter == '<') - i32::from(letter == '>') } else { 0 };
        brackets == 0 && angles == 0
    };
    let outline: String = declaration.chars().filter(is_outermost).collect();
    let is_separator = |letter: char| !letter.is_alphanumeric() && letter != '_';
    outline
        .split(',')
        .filter_map(|part| part.split(is_separator).rfind(|word| !word.is_empty()))
        .map(Into::into)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::{names, rewrite};

    #[test]
    fn exports_each_defined_kernel_with_its_bounds() {
        let text = rewrite(
            "extern \"C\" STANDIN_KERNEL void STANDIN_BOUNDS((2 * 64), 1) first(int a) {}\n\
             template <class T> STANDIN_KERNEL void generic(T a) {}\n\
             STANDIN_KERNEL void declared(int a);\n\
             extern \"C\" STANDIN_KERNEL __attribute__((noinline)) void second () {}",
        );
        assert!(text.ends_with("\nSTANDIN_EXPORT(first, (2 * 64), 1)\nSTANDIN_EXPORT(second, )\n"), "{text}");
    }

    #[test]
    fn places_static_and_dynamic_shared_memory() {
        let text = rewrite("{ static STANDIN_SHARED int a[4]; extern STANDIN_SHARED unsigned char b[]; }");
        let wanted = "{  static int a[4]; standin::share(a);  unsigned char* const b = (unsigned char*)standin::now";
        assert!(text.contains(wanted), "{text}");
    }

    #[test]
    fn finds_the_names_in_a_declaration() {
        assert_eq!(names(" pair<int, float> first[1 << 2][size(a, b)], *second_one "), ["first", "second_one"]);
        assert_eq!(names(" decltype(op.nothing()) inboxes[2]"), ["inboxes"]);
    }
}
