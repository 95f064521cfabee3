//! Many programs at once.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::sync::{Mutex, mpsc};
use std::thread;

use crate::base::stack::compiler_stack;
use crate::base::sync::lock;
use crate::driver::Driver;
use crate::worker::useful_jobs;
use crate::{Context, Program, ProgramCache, Request, Result};

/// Tells the callback of [`ProgramCache::build_all_with_progress`] that one more program is done.
#[derive(Debug)]
pub struct Progress<'a> {
    index: usize,
    done: usize,
    total: usize,
    result: &'a Result<Program>,
}

impl Progress<'_> {
    /// The position of this program's request in the list.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The number of programs that are done, including this one.
    pub fn done(&self) -> usize {
        self.done
    }

    /// The number of programs in the list.
    pub fn total(&self) -> usize {
        self.total
    }

    /// The program, or the error of its build.
    pub fn result(&self) -> &Result<Program> {
        self.result
    }
}

impl ProgramCache {
    /// Builds many programs in parallel. The results are in the order of the requests, and one
    /// failure does not stop the rest.
    ///
    /// PoCL and NVIDIA compile only one program at a time in each process. On those drivers this is
    /// faster only with workers, so call [`init`](crate::init).
    ///
    /// ```
    /// # use opencl_cache::{Context, Device, ProgramCache};
    /// # let folder = tempfile::tempdir()?;
    /// # let cache = ProgramCache::builder().dir(folder.path()).build();
    /// # let context = Context::new(&[Device::first()?])?;
    /// let results = cache.build_all(&context, ["kernel void a() {}", "not OpenCL"]);
    /// assert!(results[0].is_ok() && results[1].is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// Each result can be any error of [`build`](Self::build).
    pub fn build_all(
        &self,
        context: impl Into<Context>,
        requests: impl IntoIterator<Item = impl Into<Request>>,
    ) -> Vec<Result<Program>> {
        self.build_all_with_progress(context, requests, |_| {})
    }

    /// Does the same as [`build_all`](Self::build_all), and calls `progress` on this thread each
    /// time a program is done.
    ///
    /// ```
    /// # use opencl_cache::{Context, Device, ProgramCache};
    /// # let folder = tempfile::tempdir()?;
    /// # let cache = ProgramCache::builder().dir(folder.path()).build();
    /// # let context = Context::new(&[Device::first()?])?;
    /// let sources = ["kernel void a() {}", "kernel void b() {}"];
    /// cache.build_all_with_progress(&context, sources, |progress| {
    ///     println!("{} of {}", progress.done(), progress.total());
    /// });
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// Each result can be any error of [`build`](Self::build).
    pub fn build_all_with_progress(
        &self,
        context: impl Into<Context>,
        requests: impl IntoIterator<Item = impl Into<Request>>,
        mut progress: impl FnMut(Progress<'_>),
    ) -> Vec<Result<Program>> {
        let context = context.into();
        let mut queue: Vec<(usize, Request)> =
            requests.into_iter().map(Into::into).enumerate().collect();
        let total = queue.len();
        let driver = context.devices().and_then(|devices| Driver::of(&devices[0]));
        let jobs = driver.map_or(1, |driver| useful_jobs(&self.shared.settings, driver)).min(total);
        if jobs > 1 {
            // The largest program goes first, so that it does not run alone at the end.
            queue.sort_by_cached_key(|(_, request)| Reverse(request.size()));
        }
        let build = |(index, mut request): (usize, Request)| {
            request.settings.is_in_batch = true;
            (index, self.build(&context, request))
        };
        let mut results = Vec::with_capacity(total);
        in_parallel(queue, jobs, build, |(index, result)| {
            progress(Progress { index, done: results.len() + 1, total, result: &result });
            results.push((index, result));
        });
        results.sort_unstable_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}

/// Does `work` for each item on up to `jobs` threads, and hands the outcomes to `finish` on this one.
pub(super) fn in_parallel<T: Send, U: Send>(
    items: Vec<T>,
    jobs: usize,
    work: impl Fn(T) -> U + Sync,
    finish: impl FnMut(U),
) {
    let queue = Mutex::new(items.into_iter());
    let do_next = || {
        let item = lock(&queue).next()?;
        Some(work(item))
    };
    let stack = LazyCell::new(compiler_stack);
    thread::scope(|scope| {
        let (sender, finished) = mpsc::channel();
        for sender in std::iter::repeat_n(sender, if jobs > 1 { jobs } else { 0 }) {
            let work =
                move || std::iter::from_fn(do_next).try_for_each(|done| sender.send(done).ok());
            // Whatever no thread takes is done on this one.
            let _ = thread::Builder::new().stack_size(*stack).spawn_scoped(scope, work);
        }
        finished.into_iter().chain(std::iter::from_fn(do_next)).for_each(finish);
    });
}
