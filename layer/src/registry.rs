//! The programs and kernels that the layer knows.
//!
//! The layer counts the application's references to a program itself, and holds a single one with
//! the driver. It gives that up when the application has neither the program nor a kernel of its
//! twin. The lock is never held during a call to the driver.

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use cl3::error_codes::{CL_INVALID_PROGRAM, CL_SUCCESS};
use opencl_cache::Request;

use crate::driver::Handle;
use crate::twin::{Call, Twin};

#[derive(Clone)]
pub struct Record {
    pub kind: Kind,
    pub state: State,
    /// How many references the application holds.
    pub references: u32,
    /// The kernels that were made from a twin of this program, and are alive.
    pub kernels: u32,
}

#[derive(Clone)]
pub enum Kind {
    Source,
    /// A module, with its specialization constants.
    Il(BTreeMap<u32, Vec<u8>>),
    /// A link has no source program, so the application holds the twin's own handle.
    Link,
    /// The application's own binaries, with the request that has them.
    Binary(Arc<Request>),
    /// The application's own copy of the library takes care of it.
    LeftAlone,
}

#[derive(Clone)]
pub enum State {
    /// The driver answers for the real program, built or not.
    Real,
    Building,
    Cached(Arc<Twin>),
    /// The compiler crashes on this call. The text is the log.
    Crashed(Arc<(Call, String)>),
}

/// Where a kernel comes from.
#[derive(Clone)]
pub struct Origin {
    /// The address of the application's program.
    pub program: usize,
    pub twin: Arc<Twin>,
    /// The kernel's place among the twin's kernels.
    pub index: usize,
}

/// Handles are filed by their address.
#[derive(Default)]
struct Registry {
    programs: HashMap<usize, Record>,
    /// Each with the application's references.
    kernels: HashMap<usize, (Origin, u32)>,
}

fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has every fork wait for the lock, which another thread could otherwise leave locked in the child.
#[cfg(unix)]
pub fn prepare_for_forks() {
    use std::cell::Cell;

    unsafe extern "C" {
        safe fn pthread_atfork(
            before: extern "C" fn(),
            parent: extern "C" fn(),
            child: extern "C" fn(),
        ) -> i32;
    }
    thread_local!(static HELD: Cell<Option<MutexGuard<'static, Registry>>> = const { Cell::new(None) });
    extern "C" fn take() {
        let _ = HELD.try_with(|held| held.set(Some(registry())));
    }
    extern "C" fn give_up() {
        let _ = HELD.try_with(Cell::take);
    }
    pthread_atfork(take, give_up, give_up);
}

/// Takes over the one reference to a new program, and returns it.
pub fn add_program(program: Handle, kind: Kind) -> Handle {
    if !program.is_null() {
        let record = Record { kind, state: State::Real, references: 1, kernels: 0 };
        registry().programs.insert(program.expose_provenance(), record);
    }
    program
}

/// Looks at a program's record, or changes it. `action` must not call the driver.
pub fn with<T>(program: Handle, action: impl FnOnce(&mut Record) -> T) -> Option<T> {
    registry().programs.get_mut(&program.addr()).map(action)
}

pub fn state(program: Handle) -> Option<State> {
    with(program, |record| record.state.clone())
}

pub fn twin(program: Handle) -> Option<Arc<Twin>> {
    if let State::Cached(twin) = state(program)? { Some(twin) } else { None }
}

/// Returns the old state, so that it is dropped outside the lock.
pub fn set_state(program: Handle, state: State) -> Option<State> {
    with(program, |record| mem::replace(&mut record.state, state))
}

/// Forgets a link that has no kernels, and has the driver count the application's references to it.
pub fn hand_over_link(program: Handle) {
    let record = registry().programs.remove(&program.addr());
    for _ in 0..record.as_ref().map_or(0, |record| record.references) {
        // SAFETY: the record's twin keeps the program valid.
        let _: i32 = unsafe { next!(clRetainProgram(program)) };
    }
}

/// Every twin, with the address of the application's program.
pub fn twins() -> Vec<(usize, Arc<Twin>)> {
    let twin = |(&program, record): (&usize, &Record)| match &record.state {
        State::Cached(twin) => Some((program, Arc::clone(twin))),
        _ => None,
    };
    registry().programs.iter().filter_map(twin).collect()
}

pub fn retain_program(program: Handle) -> Option<i32> {
    with(program, |record| record.references += 1).map(|()| CL_SUCCESS)
}

pub fn release_program(program: Handle) -> Option<i32> {
    let was_held = with(program, |record| {
        record.references.checked_sub(1).map(|left| record.references = left)
    })?;
    forget_if_unused(program.addr());
    Some(was_held.map_or(CL_INVALID_PROGRAM, |()| CL_SUCCESS))
}

/// Notes a new kernel of a twin, and returns it.
pub fn add_kernel(kernel: Handle, origin: Origin) -> Handle {
    let registry = &mut *registry();
    if let Some(record) = registry.programs.get_mut(&origin.program).filter(|_| !kernel.is_null()) {
        record.kernels += 1;
        registry.kernels.insert(kernel.addr(), (origin, 1));
    }
    kernel
}

pub fn kernel(kernel: Handle) -> Option<Origin> {
    registry().kernels.get(&kernel.addr()).map(|(origin, _)| origin.clone())
}

pub fn retain_kernel(kernel: Handle) {
    registry().kernels.entry(kernel.addr()).and_modify(|(_, references)| *references += 1);
}

/// The kernel is forgotten before `release` frees it, because its address may be reused at once.
pub fn release_kernel(kernel: Handle, release: impl FnOnce() -> i32) -> i32 {
    let forgotten = {
        let kernels = &mut registry().kernels;
        kernels.entry(kernel.addr()).and_modify(|(_, references)| *references -= 1);
        let is_last = matches!(kernels.get(&kernel.addr()), Some((_, 0)));
        is_last.then(|| kernels.remove(&kernel.addr())).flatten()
    };
    let status = release();
    if let Some((Origin { program, twin, .. }, _)) = forgotten {
        drop(twin);
        registry().programs.entry(program).and_modify(|record| record.kernels -= 1);
        forget_if_unused(program);
    }
    status
}

fn forget_if_unused(program: usize) {
    let forgotten = {
        let programs = &mut registry().programs;
        let is_unused =
            programs.get(&program).is_some_and(|record| record.references + record.kernels == 0);
        is_unused.then(|| programs.remove(&program)).flatten()
    };
    // Dropping the record releases the twin.
    if forgotten.is_some_and(|record| !matches!(record.kind, Kind::Link)) {
        // SAFETY: this gives up the reference that `add_program` took over.
        let _: i32 =
            unsafe { next!(clReleaseProgram(std::ptr::with_exposed_provenance_mut(program))) };
    }
}
