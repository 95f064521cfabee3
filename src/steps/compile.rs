//! The compile step: from source, IL or parts to a program.

use std::sync::RwLock;
use std::time::Instant;

use super::compiled::{CompileArgs, Compiled};
use super::context::RequestContext;
use super::link::link;
use super::staging::Stage;
use crate::Result;
use crate::base::spec::Code;
use crate::base::stack::{compiler_stack, with_stack};
use crate::base::sync::PerProcess;

/// With `is_alone`, no other thread compiles meanwhile.
pub(crate) fn in_application(
    cx: &RequestContext<'_>,
    args: CompileArgs<'_>,
    is_alone: bool,
) -> Result<Compiled> {
    static COMPILING: PerProcess<RwLock<()>> = PerProcess::new();
    let _alone = is_alone.then(|| COMPILING.get().write());
    let _together = (!is_alone).then(|| COMPILING.get().read());
    for target in &cx.request.targets {
        target.identity.note_compile();
    }
    if cx.rules.has_worker {
        // The worker's success speaks for this compile only if it has as large a stack.
        with_stack(compiler_stack(), || compile(cx, args))
    } else {
        compile(cx, args)
    }
}

pub(crate) fn compile(cx: &RequestContext<'_>, args: CompileArgs<'_>) -> Result<Compiled> {
    let mut compiled = match cx.request.spec.code {
        Code::Link(_) => link(cx, args),
        _ => build(cx, args),
    }?;
    compiled.doubt = args.changed_input(cx);
    Ok(compiled)
}

fn build(cx: &RequestContext<'_>, args: CompileArgs<'_>) -> Result<Compiled> {
    let (spec, inputs) = (&cx.request.spec, &cx.request.inputs);
    let stage = Stage::new(spec, inputs, args.cache_buster, cx.dir.clone().ok())?;
    args.watch(cx, || {
        let started = Instant::now();
        let handle = args.compile(spec, &stage.options, spec.is_object)?;
        Ok(Compiled::examine(cx, args, handle, &stage.options, started))
    })
}
