package listwatch

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/weigh"
)

// A page is read and decoded whole, and an object can have over a megabyte. So the first
// page is short, and each later one is sized by the objects of the last.
const (
	firstPage   = 24
	longestPage = 500
	pageGrowth  = 8
	pageBytes   = 4 << 20
)

var errLongList = errors.New("the list has more than one page")

// pages reads one list.
type pages[L runtime.Object, I any] struct {
	loop *loop[L, I]
	turn gate.Request
	// onlyIfShort makes list return errLongList instead of asking for a second page.
	onlyIfShort bool
	// admitted is called when a page's turn has come. It may be nil.
	admitted func()

	items     []I
	version   string
	length    int64 // set only with Options.HeadOnly
	nextLimit int
}

// list gives the Sink the whole list. The pager follows continue tokens, and asks for all
// objects at once if one expires.
func (p *pages[L, I]) list(ctx context.Context) error {
	p.nextLimit = firstPage
	if _, _, err := pager.New(p.read).List(ctx, metav1.ListOptions{}); err != nil {
		return err
	}
	p.loop.replace(p.items, p.version, p.length)
	return nil
}

// read gives the pager no objects, which it would hold as they came.
func (p *pages[L, I]) read(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	if opts.Continue == "" {
		callIfSet(p.loop.opts.Listing)
	}
	var page L
	err := p.loop.request(ctx, p.turn, func(ctx context.Context, _ *request) (err error) {
		callIfSet(p.admitted)
		opts.Limit = p.limitFor(opts)
		page, err = p.loop.client.List(ctx, p.loop.narrow(opts))
		return err
	})
	if err != nil {
		return nil, err
	}
	p.turn.Class = gate.Urgent

	about, err := meta.ListAccessor(page)
	if err != nil {
		return nil, err
	}
	isFirst, isLast := opts.Continue == "", about.GetContinue() == ""
	switch {
	case isTable(page):
		return nil, errTable
	case p.loop.opts.HeadOnly:
		p.version = about.GetResourceVersion()
		p.length = lengthOf(page, about)
		return &metav1.List{}, nil
	case p.onlyIfShort && !isLast:
		return nil, errLongList
	case isFirst:
		p.items = nil
		p.version = about.GetResourceVersion()
	}
	return &metav1.List{ListMeta: metav1.ListMeta{Continue: about.GetContinue()}}, p.keep(page, isFirst, isLast)
}

// lengthOf returns that of the list which begins with page, or -1.
func lengthOf(page runtime.Object, about metav1.ListInterface) int64 {
	switch remaining := about.GetRemainingItemCount(); {
	case about.GetContinue() == "":
		return int64(meta.LenList(page))
	case remaining != nil:
		return int64(meta.LenList(page)) + *remaining
	}
	return -1
}

// keep takes a page's objects, and sizes the next page by them.
func (p *pages[L, I]) keep(page L, isFirst, isLast bool) error {
	count, bytes := 0, 1
	err := meta.EachListItemWithAlloc(page, func(obj runtime.Object) error {
		if !isLast {
			count++
			bytes += weigh.Of(obj)
		}
		p.items = append(p.items, p.loop.sink.Keep(obj))
		return nil
	})
	if count == 0 { // a page can be empty, and still have a successor
		return err
	}
	p.nextLimit = max(min(count*pageBytes/bytes, count*pageGrowth, longestPage), 1)
	if learnt := p.loop.opts.PageSize; isFirst && learnt != nil {
		learnt.Store(int32(p.nextLimit)) //nolint:gosec // at most longestPage
	}
	return err
}

// limitFor sizes a first page by the kind's other lists if each page costs a token of a rate
// limit. Otherwise a start would take twice as long where most namespaces have a few objects
// more than firstPage.
func (p *pages[L, I]) limitFor(opts metav1.ListOptions) int64 {
	l := p.loop
	switch {
	case l.opts.HeadOnly:
		return 1
	case opts.Limit == 0: // the pager wants all at once
		return 0
	case opts.Continue != "":
		return int64(p.nextLimit)
	case l.opts.Small:
		return longestPage
	case !p.onlyIfShort && l.opts.PageSize != nil && l.member.Address().Limiter != nil:
		return max(int64(l.opts.PageSize.Load()), firstPage)
	}
	return firstPage
}
