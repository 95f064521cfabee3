/// What a cache may do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Load and save.
    #[default]
    On,
    /// Build from source in this process, and touch nothing on disk.
    Off,
    /// Load, but neither write nor remove entries. Canaries and verdicts are still kept.
    ReadOnly,
    /// Compile and save anew, whatever entries and verdicts there are.
    Rebuild,
}
