package main

import "strings"

// kind is an entry of the catalog, which a real server would read from its configuration.
type kind string

// plain is the kind of a Release that has no kindLabel.
const plain kind = "Application"

var catalog = []kind{
	plain, "Backup", "Broker", "Bucket", "Cache", "Dashboard", "Database", "Desktop", "Disk", "Forum",
	"Function", "Journal", "Ledger", "Machine", "Mailer", "Mirror", "Model", "Notebook", "Pipeline", "Planner",
	"Portal", "Queue", "Router", "Runner", "Scanner", "Site", "Stream", "Tracker", "Tunnel", "Wiki",
}

func (k kind) plural() string { return strings.ToLower(string(k)) + "s" }

// prefix keeps the Releases of different kinds apart.
func (k kind) prefix() string {
	if k == plain {
		return ""
	}
	return strings.ToLower(string(k)) + "-"
}

// selector leaves out the releases that run the platform itself.
func (k kind) selector() string {
	if k == plain {
		return "!deploy.example/internal,!" + kindLabel
	}
	return "!deploy.example/internal," + kindLabel + "=" + string(k)
}
