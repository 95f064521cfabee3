//! What to do when a worker does not finish a job.

use super::actions::Order;
use crate::crash::{Evidence, Step};
use crate::worker::{Death, News, Reply};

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
    /// No worker can do it. The text completes "the worker ...".
    WithoutWorker(String),
    /// Workers meet an error that is no crash, which the application had better meet itself.
    MeetError,
    /// Workers die in this compile, so the application must not try it.
    RefuseCompile(Death),
}

impl Attempts {
    /// For a compile. It changes `order` where that may help the next attempt.
    pub fn after_compile(
        &mut self,
        news: News,
        order: &mut Order,
        fresh_cache_buster: u64,
    ) -> Next {
        let News::Died(death @ Death { step: Some((step, _)), evidence, .. }) = &news else {
            return self.after(news);
        };
        if *step != Step::Compile {
            // Before the compile is over, only the objects of a link are loaded and saved.
            order.uses_objects = false;
            return self.after(news);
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
            None => self.after(news),
        }
    }

    /// For a failure that says nothing about the job itself.
    pub fn after(&mut self, news: News) -> Next {
        self.count += 1;
        let (is_hopeless, next) = match news {
            News::Unavailable(why) => (true, Next::WithoutWorker(why)),
            News::Replied(Reply::Unable(why)) => (false, Next::WithoutWorker(why)),
            News::Died(Death {
                step: None, evidence: Some(Evidence::Timeout(_)), detail, ..
            }) => (true, Next::WithoutWorker(detail)),
            News::Died(death) => (false, Next::WithoutWorker(death.detail)),
            _ => (false, Next::MeetError),
        };
        if self.count < ATTEMPTS && !is_hopeless {
            return Next::Retry;
        }
        // Whatever ended a worker in the compiler, want of memory included, would end us too.
        self.compile_death.take().map_or(next, Next::RefuseCompile)
    }
}
