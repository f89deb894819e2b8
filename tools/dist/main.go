// Dist writes the library's modules as a file proxy, so that they can be installed
// without a repository.
//
//	dist OUT VERSION MODULE_DIR...
package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"
)

const root = "github.com/ratelimit/ratelimit/"

func main() {
	log.SetFlags(0)
	if len(os.Args) < 4 {
		log.Fatal("usage: dist OUT VERSION MODULE_DIR...")
	}
	for _, dir := range os.Args[3:] {
		if err := publish(os.Args[1], os.Args[2], dir); err != nil {
			log.Fatalf("%s: %v", dir, err)
		}
	}
}

func publish(out, version, dir string) error {
	path, goMod, err := releasedGoMod(dir, version)
	if err != nil {
		return err
	}
	found, err := zip.CheckDir(dir)
	if err != nil {
		return err
	}
	var files []zip.File
	for _, name := range found.Valid {
		files = append(files, file{dir: dir, name: name, goMod: goMod})
	}
	var archive bytes.Buffer
	if err := zip.Create(&archive, module.Version{Path: path, Version: version}, files); err != nil {
		return err
	}
	out = filepath.Join(out, path, "@v")
	err = os.MkdirAll(out, 0o755)
	for name, content := range map[string][]byte{
		"list":            []byte(version + "\n"),
		version + ".info": fmt.Appendf(nil, `{"Version":%q}`, version),
		version + ".mod":  goMod,
		version + ".zip":  archive.Bytes(),
	} {
		err = errors.Join(err, os.WriteFile(filepath.Join(out, name), content, 0o644))
	}
	return err
}

// releasedGoMod returns a module's go.mod with its siblings at this version.
func releasedGoMod(dir, version string) (path string, goMod []byte, err error) {
	if goMod, err = os.ReadFile(filepath.Join(dir, "go.mod")); err != nil {
		return "", nil, err
	}
	f, err := modfile.Parse("go.mod", goMod, nil)
	if err != nil {
		return "", nil, err
	}
	for _, r := range f.Require {
		if strings.HasPrefix(r.Mod.Path, root) {
			err = errors.Join(err, f.AddRequire(r.Mod.Path, version), f.DropReplace(r.Mod.Path, ""))
		}
	}
	f.Cleanup()
	return f.Module.Mod.Path, modfile.Format(f.Syntax), err
}

// file is a file of a module as it is on the disk, except for go.mod.
type file struct {
	dir, name string
	goMod     []byte
}

func (f file) Path() string {
	path, _ := filepath.Rel(f.dir, f.name)
	return filepath.ToSlash(path)
}

func (f file) Lstat() (fs.FileInfo, error) { return os.Lstat(f.name) }

func (f file) Open() (io.ReadCloser, error) {
	if f.Path() == "go.mod" {
		return io.NopCloser(bytes.NewReader(f.goMod)), nil
	}
	return os.Open(f.name)
}
