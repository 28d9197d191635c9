//! Writes the Rust side: a module for each family with its structs, enums, constants and kernels, and the index.

use std::collections::BTreeSet;
use std::fmt::Write;

use crate::header::{Field, Header, Item, gather};
use crate::variants::{Family, Module, Variant};
use crate::{Result, types};

pub fn generate(families: &[Family]) -> Result<String> {
    let mut headers: Vec<Header> = Vec::new();
    gather("prelude/params.h", &mut headers)?;
    for header in families.iter().flat_map(|family| &family.variants).flat_map(|variant| &variant.headers) {
        gather(&header.path, &mut headers)?;
    }
    let items_under = |folders: &[&str]| -> Vec<&Item> {
        let inside = headers.iter().filter(|header| folders.iter().any(|folder| header.path.starts_with(folder)));
        inside.flat_map(|header| &header.items).collect()
    };

    let mut text = String::from("pub mod shared {\n");
    text += &enumeration("Type", &types::names(false));
    text += &enumeration("FloatType", &types::names(true));
    text += &items(&items_under(&["prelude/", "include/"]));
    text += "}\npub mod families {\n";
    let mut modules = Vec::new();
    for family in families {
        writeln!(text, "pub mod {} {{\nuse crate::{{*, shared::*}};", family.name)?;
        text += &items(&items_under(&[&format!("families/{}/", family.name)]));
        for variant in &family.variants {
            text += &kernels(variant, modules.len());
            modules.extend(variant.modules.iter().map(|module| (variant, module)));
        }
        text += "}\n";
    }
    Ok(text + "}\n" + &index(&modules))
}

fn camel(name: &str) -> String {
    name.split('_').map(|word| word[..1].to_uppercase() + &word[1..].to_lowercase()).collect()
}

/// `WithMinimums` as `WITH_MINIMUMS`.
pub fn screaming(name: &str) -> String {
    let parted: String = name.chars().flat_map(|it| it.is_uppercase().then_some('_').into_iter().chain([it])).collect();
    parted[1..].to_uppercase()
}

fn rust_type(c_type: &str) -> String {
    match c_type.strip_prefix("gral_") {
        Some(name) => camel(name),
        None if c_type == "float" => "f32".into(),
        None => c_type.into(),
    }
}

fn field_name(field: &Field) -> &str {
    if field.name == "type" { "dtype" } else { &field.name }
}

fn field_type(field: &Field, pointer: &str) -> String {
    let of = field.of.as_deref().map_or(pointer.into(), rust_type);
    field.len.as_ref().map_or(of.clone(), |len| format!("[{of}; {len}]"))
}

fn body(fields: &[Field], pointer: &str) -> String {
    fields.iter().map(|field| format!("pub {}: {},\n", field_name(field), field_type(field, pointer))).collect()
}

const DERIVES: &str = "#[derive(Clone, Copy, Debug, PartialEq)]";

fn enumeration(name: &str, variants: &[String]) -> String {
    let variants = variants.join(", ");
    format!(
        "{DERIVES}\n#[repr(u32)]\npub enum {name} {{ {variants} }}\nunsafe impl bytemuck::NoUninit for {name} {{}}\n"
    )
}

/// It has no padding, so that its bytes can be passed, and every compiler lays it out alike.
fn structure(name: &str, fields: &[Field]) -> String {
    let sizes: String =
        fields.iter().map(|field| format!(" + size_of::<{}>()", field_type(field, "Address"))).collect();
    format!(
        "{DERIVES}\n#[repr(C)]\npub struct {name} {{\n{}}}\nunsafe impl bytemuck::NoUninit for {name} {{}}\n\
         const _: () = assert!(size_of::<{name}>() == 0{sizes}, \"{name} has padding: fill it with a field\");\n",
        body(fields, "Address")
    )
}

fn items(items: &[&Item]) -> String {
    let declare = |(place, item): (usize, &&Item)| match item {
        Item::Constant(name, value) => format!("pub const {name}: usize = {value};\n"),
        Item::Enum(name, constants) => {
            // C has one namespace for all enums, so their constants may start with a word that Rust's need not.
            let first = constants[0].split_inclusive('_').next().unwrap_or_default();
            let skipped = if constants.iter().all(|constant| constant.starts_with(first)) { first.len() } else { 0 };
            enumeration(name, &constants.iter().map(|constant| camel(&constant[skipped..])).collect::<Vec<_>>())
        }
        Item::Struct(name, fields) => structure(&rust_type(name), fields),
        Item::Kernel(name, fields) => arguments(name, fields, &items[..place]),
    };
    items.iter().enumerate().map(declare).collect()
}

/// Kernels with the same parameters share one type, so that a planner can choose among them.
fn arguments(kernel: &str, fields: &[Field], earlier: &[&Item]) -> String {
    let name = camel(kernel) + "Args";
    if let Some(Item::Kernel(twin, _)) = earlier.iter().find(|it| matches!(it, Item::Kernel(_, own) if own == fields)) {
        return format!("pub type {name} = {}Args;\n", camel(twin));
    }
    let value = |field: &Field| match field.of {
        None => format!("A::buffer(self.{})", field_name(field)),
        Some(_) => format!("A::bytes(bytemuck::bytes_of(&self.{}))", field_name(field)),
    };
    format!(
        "#[derive(Clone, Copy)]\npub struct {name} {{\n{}}}\nimpl Args for {name} {{\n#[inline]\n\
         fn list<'a, A: Arg<'a>>(&'a self) -> impl AsRef<[A]> {{ [{}] }}\n}}\n",
        body(fields, "Buffer"),
        fields.iter().map(value).collect::<Vec<_>>().join(", ")
    )
}

fn kernel_names(variant: &Variant) -> Vec<&str> {
    let items = variant.headers.iter().flat_map(|header| &header.items);
    items.filter_map(|item| if let Item::Kernel(name, _) = item { Some(name.as_str()) } else { None }).collect()
}

/// A constant for each kernel of a variant whose first module has the id `first`.
fn kernels(variant: &Variant, first: usize) -> String {
    let constant = |(place, kernel): (usize, &str)| {
        let (name, args) = (kernel.to_uppercase(), camel(kernel) + "Args");
        let of =
            |id: usize, module: &Module| format!("Kernel::new(&MODULES[{id}], {place}, \"{}/{kernel}\")", module.name);
        let Some(key_type) = variant.key_type else {
            return format!("pub const {name}: Kernel<{args}> = {};\n", of(first, &variant.modules[0]));
        };
        let members =
            (first..).zip(&variant.modules).map(|(id, module)| format!("({}, {}),\n", module.key, of(id, module)));
        format!("pub const {name}: Product<{key_type}, {args}> = Product(&[\n{}]);\n", members.collect::<String>())
    };
    let constants: String = kernel_names(variant).into_iter().enumerate().map(constant).collect();
    format!("pub mod {} {{\nuse super::*;\n{constants}}}\n", variant.name)
}

fn index(modules: &[(&Variant, &Module)]) -> String {
    let numbers = |module: &'_ Module| -> Vec<(String, usize)> {
        module.defines.iter().filter_map(|(name, value)| Some((name.to_lowercase(), value.parse().ok()?))).collect()
    };
    let names: BTreeSet<_> = modules.iter().flat_map(|(_, module)| numbers(module)).map(|(name, _)| name).collect();
    let declare = |(id, (variant, module)): (usize, &(&Variant, &Module))| {
        let file = |Header { path, .. }: &Header| {
            format!("({path:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {path:?}))),")
        };
        let value =
            |name: &String| numbers(module).into_iter().find(|(own, _)| own == name).map_or(0, |(_, value)| value);
        format!(
            "Module {{ id: {id}, name: {:?}, targets: &{:?}, files: &[{}], defines: &{:?}, numbers: Numbers {{ {} }}, \
             kernels: &{:?}, interface: {} }},\n",
            module.name,
            variant.targets,
            variant.headers.iter().map(file).collect::<String>(),
            module.defines,
            names.iter().map(|name| format!("{name}: {}, ", value(name))).collect::<String>(),
            kernel_names(variant),
            module.interface,
        )
    };
    format!(
        "#[derive(Debug)]\npub struct Numbers {{ {} }}\npub static MODULES: [Module; {}] = [\n{}];\n",
        names.iter().map(|name| format!("pub {name}: usize, ")).collect::<String>(),
        modules.len(),
        modules.iter().enumerate().map(declare).collect::<String>()
    )
}
