//! The OpenCL functions that we call, and where they come from.

use std::ffi::{CStr, CString, c_char, c_void};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use cl3::OpenClRuntime;

use crate::base::files::absolute;
use crate::os;

type Handle = *mut c_void;
type Notify = Option<unsafe extern "C" fn(Handle, *mut c_void)>;
type NotifyContext = Option<unsafe extern "C" fn(*const c_char, *const c_void, usize, *mut c_void)>;

static DISPATCH_TABLE: OnceLock<Vec<usize>> = OnceLock::new();
static LOADER_BENEATH: OnceLock<PathBuf> = OnceLock::new();

#[derive(Clone, Copy)]
pub(super) enum Api {
    /// The OpenCL library, which `cl3` loads.
    Library(&'static OpenClRuntime),
    /// Inside a layer, the functions beneath it.
    Table(&'static [usize]),
}

impl Api {
    /// `None` if there is no OpenCL library.
    pub fn get() -> Option<Self> {
        DISPATCH_TABLE
            .get()
            .map(|table| Self::Table(table))
            .or_else(|| library().map(Self::Library))
    }
}

/// # Safety
/// Each element must be zero, or the function that `cl_icd_dispatch` has in its place.
pub(crate) unsafe fn use_dispatch_table(table: Vec<usize>) {
    DISPATCH_TABLE.get_or_init(|| {
        // The path is made absolute now, before the application can change its working directory.
        // Another layer may have replaced some of the loader's functions.
        let loaders = os::libraries_exporting(c"clGetPlatformIDs");
        let holder =
            |address: &usize| os::driver_libraries(&[*address], |_| true)?.into_iter().next();
        let mut holders = table.iter().filter_map(holder).map(|library| library.path);
        if let Some(path) = holders.find(|path| loaders.iter().any(|loader| loader.path == *path)) {
            LOADER_BENEATH.get_or_init(|| absolute(&path));
        }
        table
    });
}

/// Inside a layer, the file of the loader that has started it.
pub(crate) fn loader_beneath() -> Option<&'static Path> {
    LOADER_BENEATH.get().map(PathBuf::as_path)
}

pub(crate) fn is_in_layer() -> bool {
    DISPATCH_TABLE.get().is_some()
}

/// `cl3` loads whatever `OPENCL_DYLIB_PATH` names. That would let any user run code in a set-uid
/// process, so such a process loads the system's library by itself.
fn library() -> Option<&'static OpenClRuntime> {
    static SYSTEM: LazyLock<Option<OpenClRuntime>> = LazyLock::new(|| {
        let name = if cfg!(target_os = "macos") {
            "/System/Library/Frameworks/OpenCL.framework/OpenCL"
        } else {
            "libOpenCL.so.1"
        };
        // SAFETY: this is the OpenCL library, whose functions `cl3` declares.
        unsafe { OpenClRuntime::load(name) }.ok()
    });
    if os::is_set_uid() { SYSTEM.as_ref() } else { cl3::load_library().as_ref().ok() }
}

/// Declares each function with its place in the dispatch table. It returns `None` if it is missing.
macro_rules! functions {
    ($($slot:literal $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case, clippy::too_many_arguments, reason = "they are OpenCL's")]
        impl Api {
            $(pub unsafe fn $name(self, $($argument: $type),*) -> Option<$result> {
                match self {
                    Self::Library(library) => library.$name($($argument),*),
                    // SAFETY: the table has a function of this type here, and the caller vouches
                    // for the arguments.
                    Self::Table(table) => unsafe {
                        type Function = unsafe extern "system" fn($($type),*) -> $result;
                        let function = std::mem::transmute::<usize, Option<Function>>(*table.get($slot)?)?;
                        Some(function($($argument),*))
                    },
                }
            })*
        }

        /// Puts into a dispatch table what `find` gives for the name of each of these functions.
        pub(crate) fn fill_dispatch_table(table: &mut [*const c_void], find: impl Fn(&CStr) -> *const c_void) {
            for (slot, name) in [$(($slot, stringify!($name))),*] {
                if let Some((place, name)) = table.get_mut(slot).zip(CString::new(name).ok()) {
                    *place = find(&name);
                }
            }
        }

        #[test]
        fn the_places_are_those_of_the_dispatch_table() {
            $(assert_eq!(std::mem::offset_of!(cl3::layer::cl_icd_dispatch, $name), $slot * 8);)*
        }
    };
}

functions! {
    0 clGetPlatformIDs(room: u32, ids: *mut Handle, count: *mut u32) -> i32;
    1 clGetPlatformInfo(platform: Handle, query: u32, size: usize, value: *mut c_void, written: *mut usize) -> i32;
    2 clGetDeviceIDs(platform: Handle, kinds: u64, room: u32, ids: *mut Handle, count: *mut u32) -> i32;
    3 clGetDeviceInfo(device: Handle, query: u32, size: usize, value: *mut c_void, written: *mut usize) -> i32;
    4 clCreateContext(properties: *const isize, count: u32, devices: *const Handle, notify: NotifyContext, data: *mut c_void, status: *mut i32) -> Handle;
    5 clCreateContextFromType(properties: *const isize, kinds: u64, notify: NotifyContext, data: *mut c_void, status: *mut i32) -> Handle;
    6 clRetainContext(context: Handle) -> i32;
    7 clReleaseContext(context: Handle) -> i32;
    8 clGetContextInfo(context: Handle, query: u32, size: usize, value: *mut c_void, written: *mut usize) -> i32;
    9 clCreateCommandQueue(context: Handle, device: Handle, properties: u64, status: *mut i32) -> Handle;
    11 clReleaseCommandQueue(queue: Handle) -> i32;
    14 clCreateBuffer(context: Handle, flags: u64, size: usize, bytes: *mut c_void, status: *mut i32) -> Handle;
    18 clReleaseMemObject(buffer: Handle) -> i32;
    26 clCreateProgramWithSource(context: Handle, count: u32, texts: *const *const c_char, lengths: *const usize, status: *mut i32) -> Handle;
    27 clCreateProgramWithBinary(context: Handle, count: u32, devices: *const Handle, lengths: *const usize, binaries: *const *const u8, statuses: *mut i32, status: *mut i32) -> Handle;
    29 clReleaseProgram(program: Handle) -> i32;
    30 clBuildProgram(program: Handle, count: u32, devices: *const Handle, options: *const c_char, notify: Notify, data: *mut c_void) -> i32;
    32 clGetProgramInfo(program: Handle, query: u32, size: usize, value: *mut c_void, written: *mut usize) -> i32;
    33 clGetProgramBuildInfo(program: Handle, device: Handle, query: u32, size: usize, value: *mut c_void, written: *mut usize) -> i32;
    34 clCreateKernel(program: Handle, name: *const c_char, status: *mut i32) -> Handle;
    36 clRetainKernel(kernel: Handle) -> i32;
    37 clReleaseKernel(kernel: Handle) -> i32;
    38 clSetKernelArg(kernel: Handle, index: u32, size: usize, value: *const c_void) -> i32;
    39 clGetKernelInfo(kernel: Handle, query: u32, size: usize, value: *mut c_void, written: *mut usize) -> i32;
    40 clGetKernelWorkGroupInfo(kernel: Handle, device: Handle, query: u32, size: usize, value: *mut c_void, written: *mut usize) -> i32;
    48 clEnqueueReadBuffer(queue: Handle, buffer: Handle, blocks: u32, offset: usize, size: usize, bytes: *mut c_void, count: u32, awaited: *const Handle, event: *mut Handle) -> i32;
    59 clEnqueueNDRangeKernel(queue: Handle, kernel: Handle, dimensions: u32, offset: *const usize, items: *const usize, group: *const usize, count: u32, awaited: *const Handle, event: *mut Handle) -> i32;
    94 clRetainDevice(device: Handle) -> i32;
    95 clReleaseDevice(device: Handle) -> i32;
    98 clCompileProgram(program: Handle, count: u32, devices: *const Handle, options: *const c_char, header_count: u32, headers: *const Handle, names: *const *const c_char, notify: Notify, data: *mut c_void) -> i32;
    99 clLinkProgram(context: Handle, count: u32, devices: *const Handle, options: *const c_char, object_count: u32, objects: *const Handle, notify: Notify, data: *mut c_void, status: *mut i32) -> Handle;
    101 clGetKernelArgInfo(kernel: Handle, index: u32, query: u32, size: usize, value: *mut c_void, written: *mut usize) -> i32;
    107 clGetExtensionFunctionAddressForPlatform(platform: Handle, name: *const c_char) -> Handle;
    138 clCreateProgramWithIL(context: Handle, il: *const c_void, length: usize, status: *mut i32) -> Handle;
    145 clSetProgramSpecializationConstant(program: Handle, id: u32, size: usize, value: *const c_void) -> i32;
}
