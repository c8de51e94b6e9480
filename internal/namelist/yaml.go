package namelist

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/tenure/tenure/internal/problems"
)

const quoteAdvice = "in a YAML list, an entry with *, ? or ! needs quotes"

// splitYAML returns the entries of a YAML or JSON list. It reads every document, because a name
// that is dropped in silence stops a tenant. It decodes to nodes, which keep the spelling of names
// such as 007 and no.
func splitYAML(text string) (entries []string, err error) {
	// YAML drops a lone "!" without a trace, which would turn an exclusion into its opposite.
	if slices.ContainsFunc(words(text), func(word string) bool { return strings.TrimLeft(word, "[") == "!" }) {
		return nil, errors.New(`a "!" stands by itself; join it to its pattern, and put both in quotes`)
	}
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return entries, nil
		}
		if err != nil {
			return entries, syntaxError(text, err)
		}
		for _, item := range itemsOf(document.Content[0]) {
			found, err := entriesOfItem(item)
			if err != nil {
				return entries, fmt.Errorf("line %d: %w", item.Line, err)
			}
			entries = append(entries, found...)
		}
	}
}

func syntaxError(text string, err error) error {
	cause := problems.Clip(err, 200)
	if strings.ContainsAny(text, "*?!") {
		cause += "; " + quoteAdvice
	}
	return errors.New("the list begins as YAML or JSON, but is not valid: " + cause)
}

// itemsOf returns the items of a document: those of its list, none if it is empty, and otherwise
// the root itself.
func itemsOf(root *yaml.Node) []*yaml.Node {
	switch {
	case root.Kind == yaml.SequenceNode && !hasMarkup(root):
		return root.Content
	case root.ShortTag() == "!!null" && !hasMarkup(root):
		return nil
	}
	return []*yaml.Node{root}
}

// entriesOfItem returns the entries in one item of a list. There may be several, because Go's
// templates print a list as [a b c].
func entriesOfItem(item *yaml.Node) ([]string, error) {
	switch {
	case hasMarkup(item):
		return nil, errors.New("an entry is a YAML tag, anchor or alias; " + quoteAdvice)
	case item.Kind != yaml.ScalarNode:
		return nil, errors.New("an entry is a map or another list; write only the names")
	}
	all := words(item.Value)
	if len(all) == 0 {
		return nil, ErrEmptyEntry
	}
	quoted := item.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0
	return entriesOf(all, quoted)
}

// hasMarkup reports whether node has a tag or an anchor, or is an alias. That is how YAML reads an
// unquoted word that begins with !, & or *.
func hasMarkup(node *yaml.Node) bool {
	return node.Style&yaml.TaggedStyle != 0 || node.Anchor != "" || node.Kind == yaml.AliasNode
}
