//! What a driver has said of one program on one device, as it said it. Plain data, which is stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::query::{Differences, Query};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Answers {
    pub program: Replies,
    /// The kernels, in the order of the source build.
    pub kernels: Vec<KernelAnswers>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct KernelAnswers {
    pub name: String,
    pub replies: Replies,
    pub arguments: Vec<Replies>,
}

/// The bytes or the error code of each reply, by its query's number.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Replies(pub BTreeMap<u32, Result<Vec<u8>, i32>>);

impl Answers {
    pub fn encode(&self) -> Vec<u8> {
        // Our types hold nothing that postcard refuses; if one did, decoding would say so.
        postcard::to_stdvec(self).unwrap_or_default()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }

    /// Changes the driver's account of the options.
    pub fn rewrite_options(&mut self, rewrite: impl FnOnce(&str) -> String) {
        if let Some(Ok(options)) = self.program.0.get_mut(&Query::BuildOptions.number()) {
            *options = rewrite(&String::from_utf8_lossy(options)).into_bytes();
        }
    }

    /// Adds the queries that `loaded`, which has the same kernels in the same order, answers
    /// otherwise.
    pub fn compare(&self, loaded: &Self, differences: &mut Differences) {
        for (own, theirs) in self.all_replies().zip(loaded.all_replies()) {
            let differs = |&query: &Query| match query {
                // rusticl lists the kernels in another order each time, loaded or not.
                Query::KernelNames => own.kernel_names() != theirs.kernel_names(),
                _ => own.0.get(&query.number()) != theirs.0.get(&query.number()),
            };
            for query in Query::ALL.iter().copied().filter(differs) {
                differences.add(query);
            }
        }
    }

    fn all_replies(&self) -> impl Iterator<Item = &Replies> {
        let kernels = self.kernels.iter();
        let kernels =
            kernels.flat_map(|kernel| [&kernel.replies].into_iter().chain(&kernel.arguments));
        [&self.program].into_iter().chain(kernels)
    }
}

impl Replies {
    pub fn raw(&self, query: Query) -> Option<Result<&[u8], i32>> {
        Some(self.0.get(&query.number())?.as_deref().map_err(|&code| code))
    }

    pub fn bytes(&self, query: Query) -> Option<&[u8]> {
        self.raw(query)?.ok()
    }

    pub fn text(&self, query: Query) -> Option<String> {
        let bytes = self.bytes(query)?.split(|&byte| byte == 0).next()?;
        Some(String::from_utf8_lossy(bytes).into_owned())
    }

    /// A `cl_uint`, a `cl_ulong` or a `size_t`.
    pub fn number(&self, query: Query) -> Option<u64> {
        let bytes = self.bytes(query)?;
        let narrow = || bytes.try_into().ok().map(u32::from_ne_bytes).map(u64::from);
        bytes.try_into().ok().map(u64::from_ne_bytes).or_else(narrow)
    }

    /// Zeros if the kernel requires none.
    pub fn required_work_group(&self) -> [u64; 3] {
        let words = self.bytes(Query::RequiredWorkGroupSize).unwrap_or_default().as_chunks().0;
        std::array::from_fn(|index| words.get(index).copied().map_or(0, u64::from_ne_bytes))
    }

    fn kernel_names(&self) -> Option<Vec<String>> {
        let mut names: Vec<_> = self.text(Query::KernelNames)?.split(';').map(Into::into).collect();
        names.sort_unstable();
        Some(names)
    }
}
