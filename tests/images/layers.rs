//! Makes the layers of small images, also ones that no honest tool would write.

use std::{fs, sync::LazyLock};

use tar::{Builder, EntryType, Header};
use tollgate_testkit::*;

pub struct Layer(Builder<Vec<u8>>);

impl Layer {
    pub fn empty() -> Self {
        Self(Builder::new(Vec::new()))
    }

    /// Writes `name` into the header as it is, which the library's own way would refuse for `..`.
    fn entry(mut self, kind: EntryType, name: &str, mode: u32, target: &str, content: &[u8]) -> Self {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(target).unwrap();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(content.len() as u64);
        header.set_cksum();
        self.0.append(&header, content).unwrap();
        self
    }

    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, name, 0o644, "", content.as_ref())
    }

    pub fn program(self, name: &str, mode: u32, content: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, name, mode, "", content.as_ref())
    }

    pub fn symlink(self, name: &str, target: &str) -> Self {
        self.entry(EntryType::Symlink, name, 0o777, target, b"")
    }

    pub fn hard_link(self, name: &str, target: &str) -> Self {
        self.entry(EntryType::Link, name, 0o644, target, b"")
    }

    pub fn tar(self) -> Vec<u8> {
        self.0.into_inner().unwrap()
    }

    /// The archive, compressed by `gzip` or `zstd`.
    pub async fn compressed(self, program: &str) -> Vec<u8> {
        let folder = host_dir();
        fs::write(folder.join("plain"), self.tar()).unwrap();
        on_host(&folder, &format!("{program} <plain >compressed")).await;
        fs::read(folder.join("compressed")).unwrap()
    }
}

/// A whole system in one static program, with no C library, bash or git.
pub fn busybox() -> Vec<u8> {
    static LAYER: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let layer = Layer::empty().program("bin/busybox", 0o755, fs::read("/bin/busybox").unwrap());
        let names = "cat dd echo find id ls mkdir rm sh sleep sort stat test touch wget".split(' ');
        names.fold(layer, |layer, name| layer.symlink(&format!("bin/{name}"), "busybox")).tar()
    });
    LAYER.clone()
}

/// A small image whose `/version` holds this text.
pub fn version(text: &str) -> Image {
    Image::of([busybox(), Layer::empty().file("version", text).tar()])
}
