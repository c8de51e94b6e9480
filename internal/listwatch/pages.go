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
	// largestObject is more than etcd stores by default. Small objects may be followed by such.
	largestObject = 2 << 20
	// patientExpiries is how often a list with a limit on its bytes begins again in pages.
	patientExpiries = 2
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

// list gives the Sink the whole list. The pager follows continue tokens. If one expires, it
// asks for all objects at once, which no limit can stop, so that is the last resort.
func (p *pages[L, I]) list(ctx context.Context) error {
	p.nextLimit = firstPage
	l, lister := p.loop, pager.New(p.read)
	lister.FullListIfExpired = !l.opts.OnlyPages && (l.opts.Bytes == 0 || l.expiries >= patientExpiries)
	_, _, err := lister.List(ctx, metav1.ListOptions{})
	if IsExpired(err) {
		l.expiries = min(l.expiries+1, patientExpiries)
	}
	if err != nil {
		return err
	}
	l.expiries = 0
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
		page, err = p.loop.list(ctx, opts)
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
		p.length = p.lengthOf(page, about)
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
func (p *pages[L, I]) lengthOf(page runtime.Object, about metav1.ListInterface) int64 {
	switch remaining := about.GetRemainingItemCount(); {
	case p.loop.avoidsObjects.Load():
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
	p.nextLimit = max(min(count*pageBytes/bytes, count*pageGrowth, p.longest()), 1)
	if learnt := p.loop.opts.PageSize; isFirst && learnt != nil {
		learnt.Store(int32(p.nextLimit)) //nolint:gosec // at most longestPage
	}
	return err
}

func (p *pages[L, I]) longest() int {
	if p.loop.opts.Bytes == 0 {
		return longestPage
	}
	return int(max(min(p.loop.opts.Bytes/largestObject, longestPage), firstPage))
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
		return int64(max(min(int(l.opts.PageSize.Load()), p.longest()), firstPage))
	}
	return firstPage
}
