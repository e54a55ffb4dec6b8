package config

import (
	"os"
	"path/filepath"
	"strings"
)

const maxPassword = 255 // what a SOCKS5 login can carry

// readPasswords fills in the passwords that are kept in variables and files.
func (d *Document) readPasswords() error {
	for _, name := range namesWhere(d.Users, func(u User) bool { return u.PasswordEnv+u.PasswordFile != "" || len(u.Password) > maxPassword }) {
		user := d.Users[name]
		if err := readPassword(declaration{d, path{"user", name}}, &user); err != nil {
			return err
		}
		if len(user.Password) > maxPassword {
			return d.errorf(path{"user", name, passwordKey(user)}, "want a password of at most %d bytes", maxPassword)
		}
		d.Users[name] = user
	}
	for _, name := range sortedNames(d.Outbounds) {
		outbound := d.Outbounds[name]
		login := User{Password: outbound.Password, PasswordEnv: outbound.PasswordEnv, PasswordFile: outbound.PasswordFile}
		if err := readPassword(declaration{d, path{"outbound", name}}, &login); err != nil {
			return err
		}
		outbound.Password = login.Password
		d.Outbounds[name] = outbound
	}
	return nil
}

func passwordKey(user User) string {
	switch {
	case user.PasswordEnv != "":
		return "password_env"
	case user.PasswordFile != "":
		return "password_file"
	}
	return "password"
}

func readPassword(decl declaration, user *User) error {
	key := passwordKey(*user)
	switch {
	case user.Password != "" && user.PasswordEnv+user.PasswordFile != "", user.PasswordEnv != "" && user.PasswordFile != "":
		return decl.errorf("", "want only one of password, password_env and password_file")
	case user.PasswordEnv != "":
		user.Password = Secret(os.Getenv(user.PasswordEnv))
		if user.Password == "" {
			return decl.errorf(key, "that variable is empty or not set; set it in wgft's environment")
		}
	case user.PasswordFile != "":
		if decl.doc.dir == "" && !filepath.IsAbs(user.PasswordFile) {
			return decl.errorf(key, "want a full path, since the daemon reads the file")
		}
		name := decl.doc.resolve(user.PasswordFile)
		text, err := readText(name)
		if err != nil {
			return decl.errorf(key, "cannot read %q: %w", name, err)
		}
		user.Password = Secret(strings.TrimRight(string(text), "\r\n"))
		if user.Password == "" || strings.ContainsAny(string(user.Password), "\r\n") {
			return decl.errorf(key, "want the password alone, on one line, in %q", name)
		}
	}
	return nil
}
