//! Compiles gral's kernels or finds them compiled, and launches them.

use gral_hip::Context;
use gral_hip::hiprtc::{self, Program};
use gral_hip::sys::hipFunction_attribute as Attribute;
use gral_kernels::{Dialect, hip};

use super::stream::VendorStream;
use crate::backend::Stream;
use crate::backends::cuda_like::{own, with_parameters};
use crate::backends::gpu::disk_cache::DiskCache;
use crate::backends::gpu::{Arg, Function, Launch, LoadedModule, Loader};
use crate::{Properties, Result};

pub(super) struct HipLoader {
    context: Context,
    architecture: String,
    driver: String,
}

impl HipLoader {
    pub fn new(context: &Context, properties: &Properties) -> Self {
        let Properties { architecture, driver, .. } = properties.clone();
        Self { context: context.clone(), architecture, driver }
    }

    /// Loads `source` from what `build-kernels` made, from the user's cache, or by compiling it into that cache.
    pub fn compile(&self, name: &str, source: &str) -> Result<gral_hip::Module> {
        // SAFETY: each image is one that hiprtc made, and the caches give only whole files.
        let load = |image: Vec<u8>| unsafe { gral_hip::Module::load(&self.context, &image) };
        let prebuilt = DiskCache::prebuilt("hip").load(&hip::key("", &self.architecture, source));
        if let Some(Ok(module)) = prebuilt.map(load) {
            return Ok(module);
        }
        // hiprtc's own version does not change between releases, so the runtime's is in the key too.
        let compiler = format!("{} {:?}", self.driver, hiprtc::version()?);
        let (cache, key) = (DiskCache::of_user("hip"), hip::key(&compiler, &self.architecture, source));
        if let Some(Ok(module)) = cache.load(&key).map(load) {
            return Ok(module);
        }
        let options = hip::options(&self.architecture);
        let image = Program::compile(name, source, &[], &options.each_ref().map(String::as_str))?.image()?;
        cache.store(&key, &image);
        Ok(load(image)?)
    }
}

impl Loader for HipLoader {
    fn load(&self, module: &'static gral_kernels::Module) -> Result<Box<dyn LoadedModule>> {
        let loaded = self.compile(module.name, &module.source(Dialect::Hip));
        Ok(Box::new(HipModule(loaded.map_err(|error| error.during(format_args!("loading {}", module.name)))?)))
    }

    fn load_text(&self, text: &str) -> Result<Box<dyn LoadedModule>> {
        Ok(Box::new(HipModule(self.compile("generated", &[Dialect::Hip.prelude(), text].concat())?)))
    }
}

pub(super) struct HipModule(pub gral_hip::Module);

impl LoadedModule for HipModule {
    fn function(&self, name: &str) -> Result<Box<dyn Function>> {
        let function = self.0.function(name)?;
        let max_group = function.attribute(Attribute::HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)? as u32;
        Ok(Box::new(HipFunction { function, max_group }))
    }
}

struct HipFunction {
    function: gral_hip::Function,
    max_group: u32,
}

impl Function for HipFunction {
    fn max_group(&self) -> u32 {
        self.max_group
    }

    unsafe fn launch(&self, stream: &dyn Stream, launch: &Launch, args: &[Arg<'_>]) -> Result<()> {
        let shape = gral_hip::Launch::new(launch.groups, [launch.group, 1, 1]).shared_bytes(launch.shared_bytes);
        let stream = own::<VendorStream>(stream)?.raw();
        // SAFETY: the caller vouches for the arguments, and the device keeps its modules loaded.
        Ok(with_parameters(args, |parameters| unsafe { stream.launch_raw(&self.function, &shape, parameters) })?)
    }
}
