package config

import (
	"os"
	"path/filepath"
	"strings"
)

const maxPassword = 255 // what a SOCKS5 login can carry

// readPasswords fills in the passwords that are kept in variables and files.
func (d *Document) readPasswords() error {
	for _, name := range sortedNames(d.Users) {
		user := d.Users[name]
		if err := readPassword(declaration{d, path{"user", name}}, &user); err != nil {
			return err
		}
		d.Users[name] = user
	}
	return nil
}

func readPassword(decl declaration, user *User) error {
	key := "password"
	switch {
	case user.Password != "" && user.PasswordEnv+user.PasswordFile != "", user.PasswordEnv != "" && user.PasswordFile != "":
		return decl.errorf("", "want only one of password, password_env and password_file")
	case user.PasswordEnv != "":
		key, user.Password = "password_env", Secret(os.Getenv(user.PasswordEnv))
		if user.Password == "" {
			return decl.errorf(key, "that variable is empty or not set; set it in wgft's environment")
		}
	case user.PasswordFile != "":
		key = "password_file"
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
	if len(user.Password) > maxPassword {
		return decl.errorf(key, "want a password of at most %d bytes", maxPassword)
	}
	return nil
}
