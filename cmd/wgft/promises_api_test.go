package main

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/wgft/wgft/"

// A program is wgft as the compiler sees it. Its packages go by their folders.
type program struct {
	positions *token.FileSet
	compiled  types.Importer
	files     map[string][]*ast.File
}

func loadProgram(t *testing.T) *program {
	args := []string{"list", "-deps", "-export", "-json=ImportPath,Export,Dir,GoFiles"}
	if build, ok := debug.ReadBuildInfo(); ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race") // which is what the build cache holds
	}
	list := exec.CommandContext(t.Context(), "go", args...)
	list.Stderr = t.Output()
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	p, exports := &program{positions: token.NewFileSet(), files: map[string][]*ast.File{}}, map[string]string{}
	p.compiled = importer.ForCompiler(p.positions, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	for listed := json.NewDecoder(bytes.NewReader(out)); listed.More(); {
		var pkg struct {
			ImportPath, Export, Dir string
			GoFiles                 []string
		}
		if err := listed.Decode(&pkg); err != nil {
			t.Fatal(err)
		}
		exports[pkg.ImportPath] = pkg.Export
		if folder, ours := strings.CutPrefix(pkg.ImportPath, module); ours {
			for _, name := range pkg.GoFiles {
				file, err := parser.ParseFile(p.positions, filepath.Join(pkg.Dir, name), nil, parser.SkipObjectResolution)
				if err != nil {
					t.Fatal(err)
				}
				p.files[folder] = append(p.files[folder], file)
			}
		}
	}
	return p
}

// exported returns what a package shows to others.
func (p *program) exported(t *testing.T, folder string) *types.Scope {
	pkg, err := p.compiled.Import(module + folder)
	if err != nil {
		t.Fatal(err)
	}
	return pkg.Scope()
}

// checked returns all of a package, with what is known of each expression.
func (p *program) checked(t *testing.T, folder string) (*types.Scope, *types.Info) {
	info := &types.Info{Types: map[ast.Expr]types.TypeAndValue{}, Instances: map[*ast.Ident]types.Instance{}}
	pkg, err := (&types.Config{Importer: p.compiled}).Check(module+folder, p.positions, p.files[folder], info)
	if err != nil {
		t.Fatal(err)
	}
	return pkg.Scope(), info
}

var (
	qualifiedName = regexp.MustCompile(`([\w/]+)\.(\w+)`)
	oneSystemOnly = regexp.MustCompile(`_(linux|darwin|windows|unix|other)\.go$`)
)

// listAPI lists the top-level packages, in the manner of Go's api/go1.txt.
func (p *program) listAPI(t *testing.T, out *promises) {
	listed := map[string]bool{}
	list := func(folder, name string) {
		if object := p.exported(t, folder).Lookup(name); object != nil && !listed[folder+"."+name] {
			listed[folder+"."+name] = true
			listObject(object, func(of types.Object, promise string) {
				if file := p.positions.Position(of.Pos()).Filename; oneSystemOnly.MatchString(file) {
					t.Errorf("%s is in %s, but the API must be the same on every system", of.Name(), file)
				}
				if !strings.Contains(promise, "internal/") { // which no other program could use
					out.add("%s.%s%s", folder, name, promise)
				}
			})
		}
	}
	for folder := range p.files {
		if !strings.Contains(folder, "/") {
			for _, name := range p.exported(t, folder).Names() {
				if token.IsExported(name) {
					list(folder, name)
				}
			}
		}
	}
	// A caller can use a type that it cannot name, if a result or a field leads to it.
	for i := 0; i < len(*out); i++ {
		for _, name := range qualifiedName.FindAllStringSubmatch((*out)[i], -1) {
			if p.files[name[1]] != nil {
				list(name[1], name[2])
			}
		}
	}
}

func listObject(object types.Object, say func(types.Object, string)) {
	switch object := object.(type) {
	case *types.Const:
		say(object, " const "+spell(object.Type())+" = "+object.Val().ExactString())
	case *types.Var:
		say(object, " var "+spell(object.Type()))
	case *types.Func:
		say(object, " "+spell(object.Type()))
	case *types.TypeName:
		if alias, ok := object.Type().(*types.Alias); ok && !strings.Contains(spell(alias.Rhs()), "internal/") {
			say(object, " type = "+spell(alias.Rhs()))
		} else {
			listType(object, say)
		}
	}
}

func listType(name *types.TypeName, say func(types.Object, string)) {
	switch under := name.Type().Underlying().(type) {
	case *types.Struct:
		say(name, " type struct")
		if types.Comparable(under) {
			say(name, " is comparable")
		}
		for _, field := range fieldsOf(under) {
			if found, _, _ := types.LookupFieldOrMethod(name.Type(), true, nil, field.Name()); found == field.Var && field.Exported() {
				say(field.Var, "."+field.Name()+" field "+strings.TrimSpace(spell(field.Type())+" "+string(field.tag)))
			}
		}
	case *types.Interface:
		// On one line, since a new method breaks those who implement it.
		var methods []string
		for method := range under.Methods() {
			if !method.Exported() {
				methods = []string{"sealed"}
				break
			}
			methods = append(methods, method.Name())
		}
		say(name, " type interface { "+strings.Join(methods, ", ")+" }")
	default:
		say(name, " type "+spell(under))
	}
	ofValue := types.NewMethodSet(name.Type())
	for method := range ofValue.Methods() {
		if m := method.Obj(); m.Exported() {
			say(m, "."+m.Name()+" method "+spell(m.Type()))
		}
	}
	for method := range types.NewMethodSet(types.NewPointer(name.Type())).Methods() {
		if m := method.Obj(); m.Exported() && ofValue.Lookup(nil, m.Name()) == nil {
			say(m, "."+m.Name()+" pointer method "+spell(m.Type()))
		}
	}
}

// spell writes a type without the names of parameters, which are free to change.
func spell(t types.Type) string {
	signature, ok := t.(*types.Signature)
	if !ok {
		return types.TypeString(t, func(pkg *types.Package) string { return strings.TrimPrefix(pkg.Path(), module) })
	}
	var constraints, params, results []string
	for param := range signature.TypeParams().TypeParams() {
		constraints = append(constraints, "["+spell(param)+" "+spell(param.Constraint())+"]")
	}
	for param := range signature.Params().Variables() {
		params = append(params, spell(param.Type()))
	}
	if last := len(params) - 1; signature.Variadic() {
		params[last] = "..." + strings.TrimPrefix(params[last], "[]")
	}
	for result := range signature.Results().Variables() {
		results = append(results, spell(result.Type()))
	}
	text := "func" + strings.Join(constraints, "") + "(" + strings.Join(params, ", ") + ")"
	if len(results) > 1 {
		return text + " (" + strings.Join(results, ", ") + ")"
	}
	return strings.TrimSpace(text + " " + strings.Join(results, ""))
}
