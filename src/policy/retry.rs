//! What to do when a worker does not finish a job.

use super::actions::CompileOrder;
use super::replies::{Reply, WorkerError};
use super::supervisor::{Death, WorkerStatus};
use crate::base::step::Step;
use crate::crash::Evidence;

/// How many workers may fail at one job without showing that the driver is to blame.
const ATTEMPTS: usize = 3;

/// The failed attempts at the current job.
#[derive(Default)]
pub(super) struct Attempts {
    count: usize,
    /// The last death inside the compiler.
    compile_death: Option<Death>,
}

pub(super) enum Next {
    Retry,
    /// No worker can do the job.
    WithoutWorker(WorkerError),
    /// Workers meet an error that is no crash, which the application had better meet itself.
    ReproduceInProcess,
    /// Workers die in this compile, so the application must not try it.
    RefuseCompile(Death),
}

impl Attempts {
    /// Decides what follows a failed compile, and changes `order` where that may help the next
    /// attempt.
    pub fn after_compile(
        &mut self,
        status: WorkerStatus,
        order: &mut CompileOrder,
        fresh_cache_buster: u64,
    ) -> Next {
        let WorkerStatus::Died(death @ Death { step: Some((step, _)), evidence, .. }) = &status
        else {
            return self.after(status);
        };
        if *step != Step::Compile {
            // Before the compile is over, only the objects of a link are loaded and saved.
            order.uses_objects = false;
            return self.after(status);
        }
        self.compile_death = Some(death.clone());
        match evidence {
            // The driver's own cache may be what is broken, and a new `-D` bypasses it. A private one
            // may have run out of room.
            Some(Evidence::Crash | Evidence::Unclear)
                if order.cache_buster != Some(fresh_cache_buster) =>
            {
                (order.cache_buster, order.has_private_cache) = (Some(fresh_cache_buster), false);
                Next::Retry
            }
            Some(_) => Next::RefuseCompile(death.clone()),
            None => self.after(status),
        }
    }

    /// Decides what follows a failure that says nothing about the job itself.
    pub fn after(&mut self, status: WorkerStatus) -> Next {
        self.count += 1;
        let (is_hopeless, next) = match status {
            WorkerStatus::Unavailable(why) => (true, Next::WithoutWorker(why)),
            WorkerStatus::Replied(Reply::Unable(why)) => (false, Next::WithoutWorker(why)),
            WorkerStatus::Died(Death {
                step: None,
                evidence: Some(Evidence::Timeout(_)),
                detail,
                ..
            }) => (true, Next::WithoutWorker(WorkerError::Died(detail))),
            WorkerStatus::Died(death) => {
                (false, Next::WithoutWorker(WorkerError::Died(death.detail)))
            }
            _ => (false, Next::ReproduceInProcess),
        };
        if self.count < ATTEMPTS && !is_hopeless {
            return Next::Retry;
        }
        // Whatever ended a worker in the compiler, want of memory included, would end us too.
        self.compile_death.take().map_or(next, Next::RefuseCompile)
    }
}
