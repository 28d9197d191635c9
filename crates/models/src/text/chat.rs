//! Chat templates: Jinja programs that turn a conversation into the text that a model was trained on.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use minijinja::{Value, context};

use super::jinja;
use crate::budget;

/// A template comes with the model, so it has limits. One step can take any time and memory, so steps are not enough.
const MAX_STEPS: u64 = 1_000_000;
const MAX_TIME: Duration = Duration::from_secs(5);
const MAX_HELD_BYTES: usize = 64 << 20;
const MAX_ADDED_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct ChatTemplate {
    pub(super) source: String,
    /// By names such as `bos_token`.
    pub(super) special_tokens: BTreeMap<String, String>,
}

impl ChatTemplate {
    pub(super) fn render(&self, system: Option<&str>, message: &str) -> Result<String> {
        let (template, system, message) = (self.clone(), system.map(String::from), message.to_owned());
        budget::run(MAX_TIME, MAX_HELD_BYTES, move || template.interpret(system.as_deref(), &message))
            .context("the model's chat template failed (--raw skips it)")
    }

    fn interpret(&self, system: Option<&str>, message: &str) -> Result<String> {
        let source = jinja::translate(&self.source);
        let mut environment = jinja::environment();
        environment.set_fuel(Some(MAX_STEPS));

        let turns = system.map(|system| ("system", system)).into_iter().chain([("user", message)]);
        let variables = context! {
            messages => turns.map(|(role, content)| context! { role, content }).collect::<Vec<_>>(),
            add_generation_prompt => true,
            tools => (),
            documents => (),
            ..Value::from_serialize(&self.special_tokens)
        };
        let most_bytes = system.map_or(0, str::len) + message.len() + MAX_ADDED_BYTES;
        let mut output = io::Cursor::new(vec![0; most_bytes].into_boxed_slice());
        environment.template_from_str(&source)?.render_captured_to(variables, &mut output)?;
        Ok(String::from_utf8_lossy(&output.get_ref()[..output.position() as usize]).into_owned())
    }
}
