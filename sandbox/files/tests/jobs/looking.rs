//! The jobs that only read.

use image::{DynamicImage, GenericImageView, Rgba, RgbaImage};
use tollgate_files::{Inspect, ListDir, Protected, SearchFiles, ViewImage, ViewStyle, ViewText};

use crate::{Site, run};

#[test]
fn a_listing_is_ordered_marked_and_paged() {
    let site = Site::new("mkdir -p a/b/c; touch .dot a.rs a/z; ln -s a link; mkfifo pipe");
    let list = |offset, limit| run(ListDir { path: site.workspace.clone(), offset, limit, depth: 2 });
    let top = format!("Absolute path: {}", site.workspace.display());
    assert_eq!(list(1, 25).unwrap(), format!("{top}\n.dot\na.rs\na/\n  b/\n  z\nlink@\npipe?"));
    assert_eq!(list(3, 2).unwrap(), format!("{top}\na/\n  b/\nMore than 2 entries found"));
    assert_eq!(list(8, 2).unwrap_err().message, "offset exceeds directory entry count");
}

#[test]
fn a_view_numbers_lines_within_its_range_and_its_budget() {
    let site = Site::new(r"printf '\357\273\277a\r\nb\r\nc' > f; seq 1000 > long; printf 'x\0\0' > bin; : > empty");
    let view = |path: &str, range| {
        let text = run(ViewText {
            cwd: site.workspace.clone(),
            path: path.into(),
            range,
            max_bytes: 200,
            style: ViewStyle::Editor,
        });
        text.map(|text| text.split_once('\n').unwrap().1.to_owned()).map_err(|error| error.message)
    };
    assert_eq!(view("f", None).unwrap(), "     1\ta\n     2\tb\n     3\tc\n");
    assert_eq!(view("f", Some((2, 2))).unwrap(), "     2\tb\n");
    assert_eq!(view("f", Some((3, -1))).unwrap(), "     3\tc\n");
    assert_eq!(view("empty", None).unwrap(), "");
    assert!(view("f", Some((4, 9))).unwrap_err().contains("has 3 lines"));
    assert!(view("f", Some((0, 1))).unwrap_err().contains("count from 1"));
    assert!(view("long", None).unwrap().ends_with("Use view_range to see more.]\n"));
    assert!(view("bin", None).unwrap_err().contains("binary"));
    assert!(view(".", None).unwrap().starts_with(&format!("{}/bin\n", site.workspace.display())));
}

#[test]
fn an_image_is_scaled_to_fit_unless_the_original_is_wanted() {
    let site = Site::new("echo text > fake.png");
    image::GrayImage::new(40, 1536).save(site.workspace.join("tall.png")).unwrap();
    let view = |path: &str, original| run(ViewImage { cwd: site.workspace.clone(), path: path.into(), original });
    let scaled = view("tall.png", false).unwrap();
    assert_eq!(scaled.media_type, "image/png");
    assert_eq!(image::load_from_memory(&scaled.bytes).unwrap().dimensions(), (20, 768));
    assert_eq!(view("tall.png", true).unwrap().bytes, site.bytes("cat tall.png"));
    assert!(view("fake.png", false).unwrap_err().message.starts_with("unable to process"));
    assert!(view("none.png", false).unwrap_err().message.starts_with("unable to locate image at"));
    assert!(view(".", false).unwrap_err().message.ends_with("is not a file"));
}

#[test]
fn scaling_keeps_the_colour_of_every_kind_of_png() {
    let site = Site::new("true");
    let wide = DynamicImage::from(RgbaImage::from_pixel(5000, 1, Rgba([200, 100, 50, 255])));
    let kinds: [DynamicImage; 8] = [
        wide.to_luma8().into(),
        wide.to_luma_alpha8().into(),
        wide.to_rgb8().into(),
        wide.to_rgba8().into(),
        wide.to_luma16().into(),
        wide.to_luma_alpha16().into(),
        wide.to_rgb16().into(),
        wide.to_rgba16().into(),
    ];
    for picture in kinds {
        picture.save(site.workspace.join("wide.png")).unwrap();
        let scaled = run(ViewImage { cwd: site.workspace.clone(), path: "wide.png".into(), original: false }).unwrap();
        let scaled = image::load_from_memory(&scaled.bytes).unwrap();
        assert_eq!((scaled.dimensions(), scaled.get_pixel(9, 0)), ((2048, 1), picture.get_pixel(9, 0)));
    }
}

#[test]
fn a_search_follows_every_change_to_files_and_ignore_rules() {
    let site = Site::new("mkdir -p src/deep out .git/info; touch src/main.rs src/deep/domain.rs out/main.o .git/main");
    let after = |script: &str, root: &str| {
        // Long enough for the index to trust the folders' times, so that its checks are what is tested.
        site.sh(&format!("{script}; sleep 0.05"));
        run(SearchFiles { root: site.workspace.join(root), query: "main".into(), limit: 9 }).unwrap().paths.join(" ")
    };
    assert_eq!(after(":", ""), "out/main.o src/main.rs src/deep/domain.rs");
    assert_eq!(after("echo out/ > .gitignore", ""), "src/main.rs src/deep/domain.rs");
    assert_eq!(after("mv src/deep/domain.rs src/deep/remain.rs", ""), "src/main.rs src/deep/remain.rs");
    assert_eq!(after("echo 're*' >> .gitignore", ""), "src/main.rs");
    assert_eq!(after(":", "src"), "main.rs");
    assert_eq!(after("echo '!re*' > src/.ignore", "src"), "main.rs deep/remain.rs");
    assert_eq!(after(":", ""), "src/main.rs src/deep/remain.rs");
    assert_eq!(after("echo main.rs > .git/info/exclude", ""), "src/deep/remain.rs");
    assert_eq!(after("rm -r .gitignore src", ""), "out/main.o");
}

#[test]
fn a_search_also_takes_a_path_or_a_glob() {
    let site = Site::new("mkdir -p src/deep; touch src/deep/index.ts src/tests.rs");
    let absolute = format!("{}/src/deep/index.ts", site.workspace.display());
    for query in ["./src/deep/index.ts", &absolute, "*.ts", "src/**/*.ts"] {
        let found = run(SearchFiles { root: site.workspace.clone(), query: query.into(), limit: 9 }).unwrap();
        assert_eq!(found.paths, ["src/deep/index.ts"], "{query}");
    }
}

#[test]
fn a_linked_worktree_protects_its_git_folders() {
    let site = Site::new(
        "mkdir -p ../main/worktrees/w .codex; echo 'gitdir: ../main/worktrees/w' > .git
         echo ../.. > ../main/worktrees/w/commondir; touch ../main/HEAD ../main/worktrees/w/HEAD
         echo $PWD/.git > ../main/worktrees/w/gitdir",
    );
    let inspect = || run(Inspect { workspace: site.workspace.clone() }).unwrap();
    let [git, codex] = [".git", ".codex"].map(|name| site.workspace.join(name));
    let [own, common] = ["main/worktrees/w", "main"].map(|name| site.workspace.with_file_name(name));
    assert_eq!(
        inspect(),
        Protected { paths: vec![git.clone(), own.clone(), common, codex.clone()], ..Protected::default() }
    );
    site.sh("echo /elsewhere/.git > ../main/worktrees/w/gitdir");
    assert!(inspect().misleads);
    site.sh("rm -r ../main");
    assert_eq!(inspect(), Protected { paths: vec![git, codex], unseen: vec![own], misleads: true });
}
