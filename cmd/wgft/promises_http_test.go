package main

import (
	"go/ast"
	"go/constant"
	"net/http"
	"net/http/httptest"
	"path"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/wgft/wgft/internal/admin"
	"github.com/wgft/wgft/internal/control"
)

// listRoutes lists each constant pattern given to a ServeMux, and the admin API.
func (p *program) listRoutes(t *testing.T, out *promises) {
	for folder, server := range map[string]string{"internal/admin": "admin", "internal/control": "control", "internal/daemon": "wireproxy"} {
		_, info := p.checked(t, folder)
		for expression := range info.Types {
			call, ok := expression.(*ast.CallExpr)
			if !ok || len(call.Args) != 2 {
				continue
			}
			method, ok := call.Fun.(*ast.SelectorExpr)
			if pattern := info.Types[call.Args[0]].Value; ok && pattern != nil && spell(info.TypeOf(method.X)) == "*net/http.ServeMux" {
				if route := constant.StringVal(pattern); !strings.HasPrefix(route, "/") { // without a method, it only mounts others
					out.add("%s %s", server, route)
				}
			}
		}
	}
	out.add("control is on port %d", control.Port)
	out.add("control enrols at %s in %s", control.HubEnrolmentAddr, control.EnrolmentNetwork)
	listAdminAPI(t, out)
}

// listAdminAPI reads openapi.yaml, which the tests of internal/admin hold against
// the routes, the types and real answers.
func listAdminAPI(t *testing.T, out *promises) {
	spec, err := openapi3.NewLoader().LoadFromFile("../../internal/admin/openapi.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for name, schema := range spec.Components.Schemas {
		listSchema(out, "admin schema "+name, schema)
	}
	listContent := func(at string, content openapi3.Content) {
		for kind, media := range content {
			listSchema(out, at+" "+kind, media.Schema)
		}
	}
	for url, item := range spec.Paths.Map() {
		for method, operation := range item.Operations() {
			route := "admin " + method + " " + url
			out.add("%s", route)
			for _, param := range append(operation.Parameters, item.Parameters...) {
				listSchema(out, route+" "+param.Value.In+" "+param.Value.Name, param.Value.Schema)
			}
			if body := operation.RequestBody; body != nil {
				listContent(route+" takes", body.Value.Content)
			}
			for status, response := range operation.Responses.Map() {
				listContent(route+" gives "+status, response.Value.Content)
				for name, header := range response.Value.Headers {
					listSchema(out, route+" gives "+status+" header "+name, header.Value.Schema)
				}
			}
		}
	}
}

func listSchema(out *promises, at string, ref *openapi3.SchemaRef) {
	if ref == nil {
		return
	}
	if ref.Ref != "" {
		out.add("%s %s", at, path.Base(ref.Ref))
		return
	}
	schema := ref.Value
	out.add("%s %s", at, strings.TrimSpace(strings.Join(schema.Type.Slice(), "|")+" "+schema.Format))
	for _, word := range schema.Enum {
		out.add("%s may be %q", at, word)
	}
	for _, name := range schema.Required {
		out.add("%s.%s is required", at, name)
	}
	for name, property := range schema.Properties {
		listSchema(out, at+"."+name, property)
	}
	listSchema(out, at+"[]", schema.Items)
	listSchema(out, at+".*", schema.AdditionalProperties.Schema)
}

// listMetrics scrapes a daemon that has one of everything.
func listMetrics(_ *testing.T, out *promises) {
	scrape := httptest.NewRecorder()
	admin.PortHandler(fullDaemon{}, http.NotFoundHandler(), admin.Access{}).ServeHTTP(scrape, httptest.NewRequest("GET", "http://localhost/metrics", nil))
	labelValue := regexp.MustCompile(`="[^"]*"`)
	for _, m := range regexp.MustCompile(`# TYPE \S+ (\S+)\n(\S+)`).FindAllStringSubmatch(scrape.Body.String(), -1) {
		if kind, series := m[1], m[2]; !strings.HasPrefix(series, "wgft_process_") { // those depend on the system
			out.add("%s %s", labelValue.ReplaceAllString(series, ""), kind)
		}
	}
}

type fullDaemon struct{ admin.Daemon }

func (fullDaemon) Status() (status admin.Status) {
	fill(reflect.ValueOf(&status).Elem())
	return status
}

func fill(v reflect.Value) {
	switch {
	case !v.CanSet():
	case v.CanUint():
		v.SetUint(1)
	case v.Kind() == reflect.String:
		v.SetString("x")
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case v.Kind() == reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		fill(key)
		fill(value)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i))
		}
	}
}
