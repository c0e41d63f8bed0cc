fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Where a bundle has the libraries of a prebuilt RocksDB.
    println!("cargo::rustc-link-arg-bins=-Wl,-rpath,$ORIGIN/../lib/quorun");
}
