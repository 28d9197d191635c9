// A stand-in for the OpenCL and CLBlast libraries, which `main.rs` compiles after the generated `sys` module.
//
// It has one device, whose memory is real and whose kernels do nothing. It counts references, notes each use of a dead
// object, and can make one chosen call fail. A function leaves out the trailing parameters that it ignores.

use std::collections::BTreeMap;
use std::sync::Mutex;

use sys::*;

type Id = usize;

const SUCCESS: i32 = CL_SUCCESS as i32;
const PLATFORM: Id = 1;
const DEVICE: Id = 2;
const MEMORY: usize = 1 << 30;
const BINARY: &[u8] = b"stand-in binary";

#[derive(Clone, Copy)]
#[repr(align(256))]
struct Page(#[allow(dead_code)] [u8; 256]);

#[derive(Default)]
struct Object {
    references: usize,
    context: Id,
    pages: Vec<Page>,
    address: usize,
    len: usize,
    maps: usize,
    /// A program's source.
    source: String,
}

struct State {
    objects: BTreeMap<Id, Object>,
    last_id: Id,
    /// The calls that succeed before one fails, if one is to.
    until_failure: Option<usize>,
    failure: i32,
    misuses: usize,
    compilations: usize,
}

static STATE: Mutex<State> = Mutex::new(State {
    objects: BTreeMap::new(),
    last_id: DEVICE,
    until_failure: None,
    failure: 0,
    misuses: 0,
    compilations: 0,
});

impl State {
    fn add(&mut self, object: Object) -> Id {
        self.last_id += 1;
        self.objects.insert(self.last_id, Object { references: 1, ..object });
        self.last_id
    }

    fn get(&mut self, id: Id) -> Result<&mut Object, i32> {
        self.misuses += usize::from(!self.objects.contains_key(&id));
        self.objects.get_mut(&id).ok_or(CL_INVALID_VALUE)
    }

    fn range(&mut self, queue: Id, buffer: Id, offset: usize, len: usize) -> Result<*mut u8, i32> {
        self.get(queue)?;
        let buffer = self.get(buffer)?;
        if buffer.len == 0 {
            return Err(CL_MEM_OBJECT_ALLOCATION_FAILURE);
        }
        if offset + len <= buffer.len { Ok((buffer.address + offset) as *mut u8) } else { Err(CL_INVALID_VALUE) }
    }

    /// Runs the body of a call, unless this is the call that fails.
    fn attempt<T>(body: impl FnOnce(&mut Self) -> Result<T, i32>) -> Result<T, i32> {
        let state = &mut *STATE.lock().unwrap();
        let fails = state.until_failure == Some(0);
        state.until_failure = state.until_failure.and_then(|calls| calls.checked_sub(1));
        if fails { Err(state.failure) } else { body(state) }
    }
}

fn memory(context: Id, len: usize) -> Object {
    let mut pages = vec![Page([0xA5; 256]); len.div_ceil(256)];
    Object { context, address: pages.as_mut_ptr() as usize, pages, len, ..Object::default() }
}

fn setting(name: &str, default: &str) -> String {
    std::env::var(name).unwrap_or(default.into())
}

fn text(value: &str) -> Vec<u8> {
    [value.as_bytes(), &[0]].concat()
}

fn word(value: u32) -> Vec<u8> {
    value.to_ne_bytes().into()
}

fn long(value: usize) -> Vec<u8> {
    value.to_ne_bytes().into()
}

/// Functions that return a status.
macro_rules! calls {
    ($state:ident; $(fn $name:ident($($argument:tt: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> i32 {
            State::attempt(|$state| unsafe { $body; Ok(()) }).err().unwrap_or(SUCCESS)
        }
    )*};
}

/// Functions that return what they make, and end in a place for the status.
macro_rules! makers {
    ($state:ident; $(fn $name:ident($($argument:tt: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type,)* status: &mut i32) -> usize {
            let made = State::attempt(|$state| unsafe { Ok($body) });
            *status = made.err().unwrap_or(SUCCESS);
            made.unwrap_or(0)
        }
    )*};
}

/// The `clGet*Info` functions, whose bodies give the answer's bytes.
macro_rules! queries {
    ($state:ident, $value:ident; $(fn $name:ident($($argument:tt: $type:ty),*) $body:block)*) => {
        calls! { $state; $(fn $name($($argument: $type,)* room: usize, $value: *mut u8, size: Option<&mut usize>) {
            let answer: Vec<u8> = $body;
            size.into_iter().for_each(|size| *size = answer.len());
            if !$value.is_null() {
                if room < answer.len() {
                    return Err(CL_INVALID_VALUE);
                }
                $value.copy_from(answer.as_ptr(), answer.len());
            }
        })* }
    };
}

macro_rules! counted {
    ($($retain:ident $release:ident)*) => {$(
        calls! { state; fn $retain(id: Id) { state.get(id)?.references += 1 } }

        /// A release is never the call that fails: its caller could do nothing about it.
        #[unsafe(no_mangle)]
        extern "C" fn $release(id: Id) -> i32 {
            let state = &mut *STATE.lock().unwrap();
            let Ok(object) = state.get(id) else { return CL_INVALID_VALUE };
            object.references -= 1;
            if object.references == 0 {
                state.objects.remove(&id);
            }
            SUCCESS
        }
    )*};
}

counted! {
    clRetainContext clReleaseContext clRetainCommandQueue clReleaseCommandQueue clRetainEvent clReleaseEvent
    clRetainMemObject clReleaseMemObject clRetainProgram clReleaseProgram clRetainKernel clReleaseKernel
}

queries! { state, value;
    fn clGetPlatformInfo(_: Id, _: u32) { text("Stand-in") }
    fn clGetDeviceInfo(_: Id, name: u32) {
        match name {
            CL_DEVICE_VERSION => text(&setting("STAND_IN_VERSION", "OpenCL 3.0")),
            CL_DEVICE_NAME | CL_DRIVER_VERSION | CL_DEVICE_OPENCL_C_VERSION | CL_DEVICE_EXTENSIONS => text("Stand-in"),
            CL_DEVICE_PLATFORM => long(PLATFORM),
            CL_DEVICE_TYPE => long(CL_DEVICE_TYPE_GPU as usize),
            CL_DEVICE_SVM_CAPABILITIES => long(CL_DEVICE_SVM_COARSE_GRAIN_BUFFER as usize),
            CL_DEVICE_GLOBAL_MEM_SIZE | CL_DEVICE_MAX_MEM_ALLOC_SIZE | CL_DEVICE_GLOBAL_MEM_CACHE_SIZE => long(MEMORY),
            CL_DEVICE_LOCAL_MEM_SIZE => long(1 << 15),
            CL_DEVICE_MAX_WORK_GROUP_SIZE => long(256),
            CL_DEVICE_MAX_WORK_ITEM_SIZES => long(256).repeat(3),
            CL_DEVICE_SINGLE_FP_CONFIG => long(0),
            CL_DEVICE_COMPILER_AVAILABLE => word((setting("STAND_IN_COMPILER", "1") == "1").into()),
            CL_DEVICE_MAX_COMPUTE_UNITS | CL_DEVICE_HOST_UNIFIED_MEMORY => word(1),
            _ => return Err(CL_INVALID_VALUE),
        }
    }
    fn clGetContextInfo(context: Id, _: u32) { state.get(context).map(|_| long(DEVICE))? }
    fn clGetCommandQueueInfo(queue: Id, name: u32) {
        let context = state.get(queue)?.context;
        long(match name { CL_QUEUE_CONTEXT => context, CL_QUEUE_DEVICE => DEVICE, _ => 0 })
    }
    fn clGetMemObjectInfo(buffer: Id, name: u32) {
        let buffer = state.get(buffer)?;
        long(if name == CL_MEM_CONTEXT { buffer.context } else { buffer.len })
    }
    fn clGetEventInfo(event: Id, name: u32) {
        let context = state.get(event)?.context;
        if name == CL_EVENT_CONTEXT { long(context) } else { word(CL_COMPLETE) }
    }
    fn clGetEventProfilingInfo(event: Id, _: u32) { state.get(event).map(|_| long(event))? }
    fn clGetProgramBuildInfo(program: Id, _: Id, _: u32) { state.get(program).map(|_| text("the stand-in's log"))? }
    fn clGetProgramInfo(program: Id, name: u32) {
        let binary = [BINARY, state.get(program)?.source.as_bytes()].concat();
        match name {
            CL_PROGRAM_DEVICES => long(DEVICE),
            CL_PROGRAM_BINARY_SIZES => long(binary.len()),
            CL_PROGRAM_BINARIES => return Ok((*value.cast::<*mut u8>()).copy_from(binary.as_ptr(), binary.len())),
            _ => return Err(CL_INVALID_VALUE),
        }
    }
    fn clGetKernelInfo(kernel: Id, _: u32) { state.get(kernel).map(|kernel| word(kernel.len as u32))? }
    fn clGetKernelWorkGroupInfo(kernel: Id, _: Id, _: u32) { state.get(kernel).map(|_| long(256))? }
}

makers! { state;
    fn clCreateContext(_: usize, _: u32, _: usize, _: usize, _: usize) { state.add(Object::default()) }
    fn clCreateCommandQueue(context: Id, _: Id, _: u64) {
        state.get(context)?;
        state.add(Object { context, ..Object::default() })
    }
    fn clCreateBuffer(context: Id, _: u64, len: usize, host: usize) {
        state.get(context)?;
        // Like NVIDIA's, it takes the memory only when the buffer is first used.
        let len = if len > MEMORY { 0 } else { len };
        let over_host = Object { context, address: host, len, ..Object::default() };
        state.add(if host == 0 { memory(context, len) } else { over_host })
    }
    fn clEnqueueMapBuffer(queue: Id, buffer: Id, _: u32, _: u64, offset: usize, len: usize, _: u32, _: Id, _: Id) {
        state.get(buffer)?.maps += 1;
        state.range(queue, buffer, offset, len)? as usize
    }
    fn clCreateProgramWithSource(context: Id, _: u32, source: &*const u8, len: &usize) {
        state.compilations += 1;
        let source = String::from_utf8_lossy(std::slice::from_raw_parts(*source, *len)).into();
        state.add(Object { context, source, ..Object::default() })
    }
    fn clCreateProgramWithBinary(context: Id, _: u32, _: usize, len: &usize, binary: &*const u8, _: usize) {
        let source = std::slice::from_raw_parts(*binary, *len).strip_prefix(BINARY);
        state.misuses += usize::from(source.is_none());
        let source = source.filter(|_| setting("STAND_IN_REFUSES_BINARIES", "").is_empty()).ok_or(CL_INVALID_BINARY)?;
        state.add(Object { context, source: String::from_utf8_lossy(source).into(), ..Object::default() })
    }
    fn clCreateKernel(program: Id, _: usize) {
        state.get(program)?;
        state.add(Object { len: setting("STAND_IN_ARGUMENTS", "0").parse().unwrap(), ..Object::default() })
    }
}

calls! { state;
    fn clGetPlatformIDs(_: u32, list: Option<&mut Id>, count: Option<&mut u32>) {
        list.into_iter().for_each(|first| *first = PLATFORM);
        count.into_iter().for_each(|count| *count = 1);
    }
    fn clGetDeviceIDs(_: Id, _: u64, _: u32, list: Option<&mut Id>, count: Option<&mut u32>) {
        if setting("STAND_IN_DEVICES", "1") == "0" {
            return Err(CL_DEVICE_NOT_FOUND);
        }
        list.into_iter().for_each(|first| *first = DEVICE);
        count.into_iter().for_each(|count| *count = 1);
    }
    fn clBuildProgram(program: Id) { state.get(program)? }
    fn clSetKernelArg(kernel: Id) { state.get(kernel)? }
    fn clEnqueueNDRangeKernel(queue: Id, kernel: Id) { (state.get(queue)?.len, state.get(kernel)?) }
    fn clFlush(queue: Id) { state.get(queue)? }
    fn clFinish(queue: Id) { state.get(queue)? }
    fn clWaitForEvents(_: u32, event: &Id) { state.get(*event)? }
    fn clEnqueueBarrierWithWaitList(queue: Id, _: u32, event: &Id) { (state.get(queue)?.len, state.get(*event)?) }
    fn clEnqueueMarkerWithWaitList(queue: Id, _: u32, _: usize, event: &mut Id) {
        let context = state.get(queue)?.context;
        *event = state.add(Object { context, ..Object::default() });
    }
    fn clEnqueueWriteBuffer(queue: Id, buffer: Id, _: u32, offset: usize, len: usize, host: *const u8) {
        state.range(queue, buffer, offset, len)?.copy_from(host, len)
    }
    fn clEnqueueReadBuffer(queue: Id, buffer: Id, _: u32, offset: usize, len: usize, host: *mut u8) {
        state.range(queue, buffer, offset, len)?.copy_to(host, len)
    }
    fn clEnqueueCopyBuffer(queue: Id, source: Id, target: Id, from: usize, to: usize, len: usize) {
        state.range(queue, source, from, len)?.copy_to(state.range(queue, target, to, len)?, len)
    }
    fn clEnqueueFillBuffer(queue: Id, buffer: Id, pattern: *const u8, size: usize, offset: usize, len: usize) {
        let start = state.range(queue, buffer, offset, len)?;
        (0..len).step_by(size).for_each(|done| start.add(done).copy_from(pattern, size))
    }
    fn clEnqueueUnmapMemObject(_: Id, buffer: Id) {
        let maps = &mut state.get(buffer)?.maps;
        *maps = maps.checked_sub(1).expect("it is mapped");
    }
    fn CLBlastSgemm() {}
}

#[unsafe(no_mangle)]
extern "C" fn clSetEventCallback(event: Id, _: i32, callback: extern "C" fn(Id, i32, usize), data: usize) -> i32 {
    State::attempt(|state| state.get(event).map(drop)).map(|()| callback(event, SUCCESS, data)).err().unwrap_or(SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn clSVMAlloc(context: Id, _: u64, len: usize) -> usize {
    let object = Object { references: 1, ..memory(context, len) };
    let address = object.address;
    State::attempt(|state| Ok(state.objects.insert(address, object))).map_or(0, |_| address)
}

#[unsafe(no_mangle)]
extern "C" fn clSVMFree(context: Id, address: usize) {
    let _ = STATE.lock().unwrap().get(context);
    clReleaseMemObject(address);
}

/// Makes the call after the next `calls` fail with `status`. A negative number makes none fail.
#[unsafe(no_mangle)]
extern "C" fn stand_in_fail(calls: isize, status: i32) {
    let state = &mut *STATE.lock().unwrap();
    (state.until_failure, state.failure) = (calls.try_into().ok(), status);
}

/// Live objects, misuses, compilations, and whether a failure is still to come.
#[unsafe(no_mangle)]
extern "C" fn stand_in_report(report: &mut [usize; 4]) {
    let state = STATE.lock().unwrap();
    *report = [state.objects.len(), state.misuses, state.compilations, state.until_failure.is_some().into()];
}
