//! The runtime over one vendor's wrapper. `cuda` and `rocm` each include this file, with their own `api`.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::c_void;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::api::{Context, Device, Event, Function, MemoryKind, Module, Registration, Stream};
use crate::runtime::{DEFAULT_DEVICE, Error, Handle, Result, Runtime, Shape, TensorMap, Tiling};

/// No lock is held while the device is waited for.
pub(crate) struct Vendor {
    first_device: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    contexts: BTreeMap<usize, Context>,
    streams: BTreeMap<Handle, Stream>,
    events: BTreeMap<Handle, Arc<Event>>,
    programs: BTreeMap<Handle, Program>,
    kernels: BTreeMap<Handle, Kernel>,
    /// By their host addresses, with their sizes.
    registrations: BTreeMap<usize, (usize, Registration)>,
    /// By device. The lowering never frees a map, so a loop that asks for the same one again must get the same memory.
    tensor_maps: HashMap<(usize, Tiling), usize>,
    /// Their addresses, which `free` passes over, since other callers may have been given the same one.
    tensor_map_addresses: BTreeSet<usize>,
    last_handle: Handle,
}

/// A program loads its modules before `main` chooses a device, so each is loaded again on any other that needs it.
struct Program {
    image: Vec<u8>,
    modules: BTreeMap<usize, (Context, Module)>,
    kernels: BTreeMap<String, Handle>,
}

struct Kernel {
    program: Handle,
    name: String,
    functions: BTreeMap<usize, Function>,
}

fn unknown(kind: &str, handle: Handle) -> Error {
    Error::invalid(format!("{handle:#x} is no live {kind}"))
}

impl Program {
    fn module(&mut self, context: &Context) -> Result<&Module> {
        Ok(match self.modules.entry(context.device().index()) {
            Entry::Occupied(entry) => &entry.into_mut().1,
            // SAFETY: whoever gave the image vouched for it.
            Entry::Vacant(entry) => &entry.insert((context.clone(), unsafe { Module::load(context, &self.image) }?)).1,
        })
    }
}

impl State {
    fn new_handle(&mut self) -> Handle {
        self.last_handle += 16;
        self.last_handle
    }

    fn context(&mut self, index: usize) -> Result<Context> {
        Ok(match self.contexts.entry(index) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => entry.insert(Context::primary(Device::get(index)?)?).clone(),
        })
    }

    fn function(&mut self, handle: Handle, context: &Context) -> Result<Function> {
        let kernel = self.kernels.get_mut(&handle).ok_or_else(|| unknown("kernel", handle))?;
        Ok(match kernel.functions.entry(context.device().index()) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => {
                let program = self.programs.get_mut(&kernel.program).ok_or_else(|| unknown("kernel", handle))?;
                entry.insert(program.module(context)?.function(&kernel.name)?).clone()
            }
        })
    }
}

impl Vendor {
    /// Opens `first_device`, which serves each thread that chooses no other.
    pub fn open(first_device: usize) -> Result<Box<dyn Runtime>> {
        let vendor = Self { first_device, state: Mutex::default() };
        vendor.state().context(first_device)?;
        Ok(Box::new(vendor))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn context(&self) -> Result<Context> {
        self.state().context(DEFAULT_DEVICE.get().unwrap_or(self.first_device))
    }

    /// The handle is as [`Runtime`] says.
    unsafe fn stream(&self, handle: Handle) -> Result<Stream> {
        let known = self.state().streams.get(&handle).cloned();
        // SAFETY: by the caller's word.
        known.map_or_else(|| unsafe { Stream::from_raw(&self.context()?, handle as _) }, Ok)
    }

    fn event(&self, handle: Handle) -> Result<Arc<Event>> {
        self.state().events.get(&handle).cloned().ok_or_else(|| unknown("event", handle))
    }
}

impl Runtime for Vendor {
    fn set_default_device(&self, index: usize) -> Result<()> {
        self.state().context(index).map(|_| DEFAULT_DEVICE.set(Some(index)))
    }

    unsafe fn load_module(&self, image: &[u8]) -> Result<Handle> {
        let mut program = Program { image: image.to_vec(), modules: BTreeMap::new(), kernels: BTreeMap::new() };
        program.module(&self.context()?)?;
        let mut state = self.state();
        let handle = state.new_handle();
        state.programs.insert(handle, program);
        Ok(handle)
    }

    fn unload_module(&self, module: Handle) -> Result<()> {
        let program = self.state().programs.remove(&module).ok_or_else(|| unknown("module", module))?;
        self.state().kernels.retain(|_, kernel| kernel.program != module);
        // Its kernels may still be queued.
        program.modules.values().try_for_each(|(context, _)| context.synchronize())
    }

    fn kernel(&self, module: Handle, name: &str) -> Result<Handle> {
        let (context, mut state) = (self.context()?, self.state());
        let handle = state.new_handle();
        let program = state.programs.get_mut(&module).ok_or_else(|| unknown("module", module))?;
        // A program asks before each launch.
        if let Some(&known) = program.kernels.get(name) {
            return Ok(known);
        }
        let functions = BTreeMap::from([(context.device().index(), program.module(&context)?.function(name)?)]);
        program.kernels.insert(name.to_owned(), handle);
        state.kernels.insert(handle, Kernel { program: module, name: name.to_owned(), functions });
        Ok(handle)
    }

    unsafe fn launch(
        &self,
        kernel: Handle,
        shape: &Shape,
        stream: Handle,
        parameters: *const *const c_void,
    ) -> Result<()> {
        // SAFETY: by the caller's word.
        let stream = unsafe { self.stream(stream) }?;
        let function = self.state().function(kernel, stream.context())?;
        // SAFETY: by the caller's word, and unloading waits for the launch.
        unsafe { stream.launch_raw(&function, &super::configure(&function, shape)?, parameters) }
    }

    fn create_stream(&self) -> Result<Handle> {
        let stream = Stream::new(&self.context()?)?;
        let handle = stream.as_raw() as Handle;
        self.state().streams.insert(handle, stream);
        Ok(handle)
    }

    fn destroy_stream(&self, stream: Handle) -> Result<()> {
        let removed = self.state().streams.remove(&stream);
        removed.map(drop).ok_or_else(|| unknown("stream", stream))
    }

    unsafe fn synchronize_stream(&self, stream: Handle) -> Result<()> {
        // SAFETY: by the caller's word.
        unsafe { self.stream(stream) }?.synchronize()
    }

    unsafe fn wait(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: by the caller's word.
        unsafe { self.stream(stream) }?.wait(&*self.event(event)?)
    }

    fn create_event(&self) -> Result<Handle> {
        let event = Event::new(&self.context()?)?;
        let handle = event.as_raw() as Handle;
        self.state().events.insert(handle, Arc::new(event));
        Ok(handle)
    }

    fn destroy_event(&self, event: Handle) -> Result<()> {
        let removed = self.state().events.remove(&event);
        removed.map(drop).ok_or_else(|| unknown("event", event))
    }

    fn synchronize_event(&self, event: Handle) -> Result<()> {
        self.event(event)?.synchronize()
    }

    unsafe fn record(&self, event: Handle, stream: Handle) -> Result<()> {
        // SAFETY: by the caller's word.
        unsafe { self.stream(stream) }?.record(&*self.event(event)?)
    }

    fn allocate(&self, bytes: usize, managed: bool) -> Result<usize> {
        let kind = if managed { MemoryKind::Managed } else { MemoryKind::Device };
        Ok(self.context()?.allocate_raw(kind, bytes)? as usize)
    }

    unsafe fn free(&self, address: usize, stream: Handle) -> Result<()> {
        if self.state().tensor_map_addresses.contains(&address) {
            return Ok(());
        }
        // SAFETY: by the caller's word, and the stream's work has ended. Managed memory is freed by the same call.
        unsafe {
            let stream = self.stream(stream)?;
            stream.synchronize().and(stream.context().free_raw(MemoryKind::Device, address as u64))
        }
    }

    unsafe fn copy(&self, to: usize, from: usize, bytes: usize, stream: Handle) -> Result<()> {
        // SAFETY: by the caller's word.
        unsafe { self.stream(stream)?.copy_raw(to as u64, from as u64, bytes) }
    }

    unsafe fn set_16(&self, to: usize, value: i16, count: usize, stream: Handle) -> Result<()> {
        // SAFETY: by the caller's word.
        unsafe { self.stream(stream)?.set_raw(to as u64, value, count) }
    }

    unsafe fn set_32(&self, to: usize, value: i32, count: usize, stream: Handle) -> Result<()> {
        // SAFETY: by the caller's word.
        unsafe { self.stream(stream)?.set_raw(to as u64, value, count) }
    }

    unsafe fn register(&self, host: usize, bytes: usize) -> Result<()> {
        // SAFETY: by the caller's word.
        let registration = unsafe { Registration::new(&self.context()?, host as *mut u8, bytes) }?;
        self.state().registrations.insert(host, (bytes, registration));
        Ok(())
    }

    fn unregister(&self, host: usize) -> Result<()> {
        let removed = self.state().registrations.remove(&host);
        removed.map(drop).ok_or_else(|| unknown("registration", host))
    }

    fn device_address(&self, host: usize) -> Result<usize> {
        match self.state().registrations.range(..=host).next_back() {
            Some((start, (bytes, it))) if host - start < *bytes => Ok(it.address()? as usize + (host - start)),
            _ => Err(Error::invalid(format!("{host:#x} is not in registered memory"))),
        }
    }

    fn encode_tensor_map(&self, tiling: &Tiling) -> Result<TensorMap> {
        super::encode_tensor_map(&self.context()?, tiling)
    }

    fn resident_tensor_map(&self, tiling: &Tiling) -> Result<usize> {
        let context = self.context()?;
        let key = (context.device().index(), *tiling);
        if let Some(&known) = self.state().tensor_maps.get(&key) {
            return Ok(known);
        }
        let (map, stream) = (self.encode_tensor_map(tiling)?, Stream::new(&context)?);
        let address = context.allocate_raw(MemoryKind::Device, size_of_val(&map))?;
        // SAFETY: the memory is new and of the map's size, and the map outlives the wait.
        let copied = unsafe { stream.copy_raw(address, (&raw const map) as u64, size_of_val(&map)) };
        if let Err(error) = copied.and(stream.synchronize()) {
            // SAFETY: no one else knows the address.
            let _ = unsafe { context.free_raw(MemoryKind::Device, address) };
            return Err(error);
        }
        let mut state = self.state();
        state.tensor_maps.insert(key, address as usize);
        state.tensor_map_addresses.insert(address as usize);
        Ok(address as usize)
    }
}
