//! Asks a program and its kernels every [`Query`].

use cl3::error_codes::CL_INVALID_VALUE;

use super::call::Reply;
use super::device::Device;
use super::kernel::Kernel;
use super::program::ProgramHandle;
use crate::base::answers::{Answers, KernelAnswers, Replies};
use crate::base::query::Subject;
use crate::{Query, Result};

/// No kernel has more arguments. The smallest limit on their size that a driver may set allows
/// 1,024.
const MAX_ARGUMENTS: u32 = 1 << 16;

impl ProgramHandle {
    /// Creates the kernels `names`. Returns the answers for each device.
    pub fn answers(&self, names: &[String], devices: &[Device]) -> Result<Vec<Answers>> {
        let start = |device| Answers { program: self.replies(device), kernels: Vec::new() };
        let mut all: Vec<_> = devices.iter().map(start).collect();
        for name in names {
            let kernel = self.kernel(name)?;
            let arguments = kernel.argument_replies()?;
            for (device, answers) in devices.iter().zip(&mut all) {
                let (name, arguments) = (name.clone(), arguments.clone());
                answers.kernels.push(KernelAnswers {
                    name,
                    replies: kernel.replies(device),
                    arguments,
                });
            }
        }
        Ok(all)
    }

    fn replies(&self, device: &Device) -> Replies {
        let (program, device) = (self.as_raw(), device.as_raw());
        // SAFETY: program and device are valid, and `query!` passes a buffer of the size it names.
        collect(|subject, number| unsafe {
            match subject {
                Subject::Program => Some(query!(clGetProgramInfo(program, number))),
                Subject::Build => Some(query!(clGetProgramBuildInfo(program, device, number))),
                _ => None,
            }
        })
    }
}

impl Kernel {
    fn replies(&self, device: &Device) -> Replies {
        let (kernel, device) = (self.as_raw(), device.as_raw());
        // SAFETY: kernel and device are valid, and `query!` passes a buffer of the size it names.
        collect(|subject, number| unsafe {
            match subject {
                Subject::Kernel => Some(query!(clGetKernelInfo(kernel, number))),
                Subject::WorkGroup => {
                    Some(query!(clGetKernelWorkGroupInfo(kernel, device, number)))
                }
                _ => None,
            }
        })
    }

    fn argument_replies(&self) -> Result<Vec<Replies>> {
        // SAFETY: the kernel is valid.
        let count =
            unsafe { query!(clGetKernelInfo(self.as_raw(), Query::ArgumentCount.number())) }?;
        let mut all: Vec<Replies> = Vec::new();
        for index in 0..count.uint()?.min(MAX_ARGUMENTS) {
            // A driver that refuses the first refuses all, and may tell the application of each.
            let refusal = all.first().filter(|first| first.0.values().all(Result::is_err)).cloned();
            // SAFETY: the kernel is valid, and has an argument of this index.
            let ask = |number| unsafe { query!(clGetKernelArgInfo(self.as_raw(), index, number)) };
            let ask_all =
                || collect(|subject, number| (subject == Subject::Argument).then(|| ask(number)));
            all.push(refusal.unwrap_or_else(ask_all));
        }
        Ok(all)
    }
}

/// `ask` returns `None` for a query of another subject.
fn collect(ask: impl Fn(Subject, u32) -> Option<Result<Reply>>) -> Replies {
    let reply = |query: &Query| {
        let reply = ask(query.subject(), query.number())?;
        let reply = reply
            .map(|reply| reply.bytes)
            .map_err(|error| error.code().unwrap_or(CL_INVALID_VALUE));
        Some((query.number(), reply))
    };
    Replies(Query::ALL.iter().filter_map(reply).collect())
}
